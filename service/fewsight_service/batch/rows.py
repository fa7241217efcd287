"""Files -> rows of answers. This is what runs on each core."""

import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from fewsight.images import ImageLimits
from fewsight_client import FewsightError, ImageError, Offline
from fewsight_client.images import printable, unreadable
from fewsight_service.batch import places

_NAMED = [
    ("decision", pa.string()),
    ("label", pa.string()),
    ("confidence", pa.float32()),
    ("unknown", pa.bool_()),
    ("familiarity", pa.float32()),
    ("accepted", pa.bool_()),
    ("scores", pa.list_(pa.struct([("label", pa.string()), ("probability", pa.float32())]))),
]
SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        *_NAMED,
        ("anomaly", pa.float32()),
        ("objects", pa.list_(pa.struct([("box", pa.list_(pa.float32())), ("score", pa.float32()), *_NAMED]))),
        ("error_code", pa.string()),
        ("error", pa.string()),
        ("episode", pa.string()),
        ("version", pa.int64()),
        ("fingerprint", pa.string()),
    ]
)


def checksum(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()


def load(model: bytes, name: str) -> Offline:
    """On one thread: cores that each take their own images do the most."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model)
        try:
            return Offline(path, threads=1)
        except FewsightError as error:
            raise FewsightError(str(error).replace(str(path), name)) from None


def rows(model: Offline, paths: Iterable[str]) -> pa.Table:
    origin = model.info.model_dump(include={"episode", "version", "fingerprint"})
    return pa.Table.from_pylist(
        [{"path": printable(path), **_answer(model, path), **origin} for path in paths], SCHEMA
    )


def _answer(model: Offline, path: str) -> dict[str, Any]:
    try:
        return model.classify(places.read(path, ImageLimits().max_bytes + 1)).model_dump(exclude={"heatmap"})
    except (OSError, ImageError) as raised:
        error = unreadable(path, raised) if isinstance(raised, OSError) else raised
        return {"error_code": error.code, "error": printable(error.message)}
