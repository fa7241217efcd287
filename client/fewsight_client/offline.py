"""An exported model, run on this machine by ONNX Runtime."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fewsight_client import video
from fewsight_client.errors import FewsightError, ImageError, ModelError
from fewsight_client.images import File, Image, printable, read, read_all
from fewsight_client.results import Box, OfflineInfo, OfflinePrediction, Score

FORMAT_VERSION = 1
_ENDING = re.compile(rb"fewsight_format\x12.(\d{1,9})rJ\n\x06sha256\x12@([0-9a-f]{64})\Z", re.DOTALL)
_JSON_ENTRIES = ("labels", "metadata", "reading")


class Offline:
    """Answers from a file that `export` or `Classifier.save` wrote, with no server. Threads may share it."""

    info: OfflineInfo

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        """`threads` work on each image. By default there is one for each core."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import
        try:
            import onnxruntime

            from fewsight.images import Decoder, PictureSize
            from fewsight.images.reading import Reading
        except ImportError as error:
            raise FewsightError(f"{error}. Offline needs: pip install 'fewsight-client[offline]'") from None

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.add_session_config_entry(
            "session.force_spinning_stop", "1"
        )  # idle threads leave the cores free
        options.log_severity_level = 3  # errors only: it warns of each optional input
        self._session = onnxruntime.InferenceSession(
            _checked(path), options, providers=["CPUExecutionProvider"]
        )
        self._session.disable_fallback()
        self._session._model_bytes = None  # a copy of the weights, kept only to fall back on another provider
        entries = self._session.get_modelmeta().custom_metadata_map
        entries |= {key: json.loads(entries[key]) for key in _JSON_ENTRIES}
        self.info = OfflineInfo(**entries)
        self._reading = Reading(
            **entries["reading"] | {"picture": PictureSize(*entries["reading"]["picture"])}
        )
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._decoder = Decoder()

    def classify(self, image: Image, *, top_k: int = 5) -> OfflinePrediction:
        """Raises ImageError if the image can't be read."""
        if isinstance(answer := self._answer(read(image, "image"), top_k), ImageError):
            raise answer
        return answer

    def classify_many(
        self, images: Iterable[Image], *, top_k: int = 5
    ) -> Iterator[OfflinePrediction | ImageError]:
        """One answer an image, in order and in flat memory; for an unreadable image, its error."""
        return (self._answer(file, top_k) for file in read_all(images))

    def classify_video(
        self, path: str | os.PathLike[str], *, fps: float = 1, top_k: int = 5
    ) -> Iterator[OfflinePrediction | ImageError]:
        """One answer for each of `fps` frames a second, with its `time`, in flat memory."""
        return video.answers(lambda frames: self.classify_many(frames, top_k=top_k), path, fps)

    def __repr__(self) -> str:
        return f"<Offline: {len(self.info.labels)} classes>"

    def _answer(self, file: File | ImageError, top_k: int) -> OfflinePrediction | ImageError:
        from fewsight.errors import ImageError as UndecodableError

        if top_k < 1:
            raise FewsightError(f"top_k must be at least 1, not {top_k!r}.")
        if isinstance(file, ImageError):
            return file
        try:
            inputs = self._reading.inputs(self._decoder, file.data)
        except UndecodableError as error:
            return ImageError(file.name, error.code, error.message)
        run = self._session.run(None, inputs)
        outputs = {name: values.tolist() for name, values in zip(self._outputs, run, strict=True)}
        fields = self._of_a_frame(top_k, **outputs) if "boxes" in outputs else self._named(top_k, **outputs)
        return OfflinePrediction(name=file.name, **fields)

    def _of_a_frame(self, top_k: int, boxes: list[Box], **columns: list[Any]) -> dict[str, Any]:
        """It is the first object's answer, with all of them and their counts."""
        from fewsight.images.parts import out_of

        objects = [
            self._named(top_k, box=out_of(box, self._reading.crop), **dict(zip(columns, row, strict=True)))
            for box, *row in zip(boxes, *columns.values(), strict=True)
        ]
        counts = Counter(each["decision"] for each in objects)
        return next(iter(objects), {}) | {
            "objects": objects,
            "counts": {label: counts[label] for label in self.info.labels},
        }

    def _named(
        self, top_k: int, probabilities: list[float], decision: int, familiarity: float, **others: Any
    ) -> dict[str, Any]:
        info = self.info
        best = sorted(range(len(probabilities)), key=lambda at: (at != decision, -probabilities[at]))[:top_k]
        return others | {
            "decision": info.labels[decision] if decision >= 0 else None,
            "label": (label := info.labels[best[0]]),
            "confidence": probabilities[best[0]],
            "scores": [Score(label=info.labels[at], probability=probabilities[at]) for at in best],
            "unknown": decision < 0 and familiarity < info.unknown_below,
            "familiarity": familiarity,
            "accepted": None if info.max_error is None else decision >= 0,
            "metadata": info.metadata.get(label),
        }


def _checked(path: str | os.PathLike[str]) -> bytes:
    """Read the file. A runtime would take one with a damaged weight, and answer wrongly."""
    name = printable(path)
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ModelError("unreadable_model", f"{name} can't be read: {error.strerror or error}.") from None
    if data.startswith(b"PK"):
        raise ModelError(
            "unreadable_model", f"{name} is a zip. Export the episode to a name that ends in .onnx."
        )
    if not (ending := _ENDING.search(data[-128:])):
        raise ModelError("damaged_model", f"{name} is cut short, or is not a model as Fewsight exported it.")
    if hashlib.sha256(memoryview(data)[:-64]).hexdigest().encode() != ending[2]:
        raise ModelError("damaged_model", f"{name} is damaged: its content doesn't match its checksum.")
    if (version := int(ending[1])) > FORMAT_VERSION:
        raise ModelError(
            "newer_model",
            f"{name} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade fewsight-client.",
        )
    return data
