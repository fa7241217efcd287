"""A folder's images, with the roles and labels that the server's rules give them."""

import base64
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from fewsight_client.errors import ApiError, FewsightError
from fewsight_client.images import printable
from fewsight_client.results import Layout, Role
from fewsight_client.transport import Transport

_LABEL_FILE = re.compile(r"(metadata|labels|_classes)\.(csv|jsonl?)", re.IGNORECASE)
_MANIFEST = "fewsight-manifest.jsonl"
_GIVEN = ".labels/"  # hidden, so that no file of the folder has its path


class Placed(NamedTuple):
    path: Path
    role: Role
    label: str | None


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, but not back into a folder that is being read."""
    if (real := Path(os.path.realpath(folder))) not in above:
        for child in sorted(folder.iterdir()):
            if not child.name.startswith("."):
                yield from walk(child, above | {real}) if child.is_dir() else [child]


def lay_out(
    transport: Transport, folder: Path, labels: Path | None, *, labelled: bool
) -> list[Placed] | None:
    """None for what only the server can unpack: a zip, an export, or a folder of zips."""
    if not folder.is_dir():
        if labels:
            raise FewsightError("A label file goes with a folder. Unpack the zip, or put the file into it.")
        return None
    files = {printable(path.relative_to(folder).as_posix()): path for path in walk(folder)}
    if not files:
        raise FewsightError(f"{printable(folder)} holds no files.")
    if any(path.name == _MANIFEST for path in files.values()):
        return None
    tables = {name: path for name, path in files.items() if _LABEL_FILE.fullmatch(path.name)}
    given = None
    if labels:
        tables[given := _GIVEN + printable(labels.name)] = labels
    listed = {
        "paths": list(files),
        "texts": {name: base64.b64encode(path.read_bytes()).decode() for name, path in tables.items()},
        "labels": given,
        "root": printable(folder.resolve().as_posix()),
        "labelled": labelled,
    }
    try:
        layout = Layout(**transport.send("POST", "/layouts", {}, safe=True, json=listed).json())
    except ApiError as error:
        if error.code == "zips_not_sent":
            return None
        raise
    for notice in layout.warnings:
        transport.warn(notice)
    for image in layout.images:
        if image.label and "\\udc" in image.label:
            raise FewsightError(f"The name of the folder {image.label} is not UTF-8. Rename it.")
    return [Placed(files[image.path], image.role, image.label) for image in layout.images]


@contextmanager
def zipped(path: Path) -> Iterator[IO[bytes]]:
    if not path.is_dir():
        with path.open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as spool:
        with zipfile.ZipFile(spool, "w", strict_timestamps=False) as archive:
            for each in walk(path):
                archive.write(each, printable(each.relative_to(path).as_posix()))
        yield spool
