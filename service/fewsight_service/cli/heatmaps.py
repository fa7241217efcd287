"""`--heatmaps` and `--drawn`: images with their heat maps, or their objects' boxes, drawn on them."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fewsight.datasets.listing import Entry
from fewsight.datasets.names import FileNames, stem
from fewsight.images import FRAME, Decoder
from fewsight.images.overlay import Captioned, overlay, with_boxes
from fewsight.results import Box, Highlights


class Overlays:
    """Writes NAME-heatmap.png or NAME-objects.png, with a number added where two images share a name."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._names = FileNames()
        self._decoder = Decoder()

    def write(self, entry: Entry, highlights: Highlights, part: Box | None = None) -> None:
        """The highlights are of that part of the image, which is all that is drawn."""
        self._save(overlay(self._image(entry, part), highlights), entry, "heatmap")

    def write_objects(self, entry: Entry, objects: Sequence[Captioned]) -> None:
        self._save(with_boxes(self._image(entry, None), objects), entry, "objects")

    def _image(self, entry: Entry, part: Box | None) -> Image.Image:
        data = self._decoder.picture(entry.read(), FRAME, part) if part else entry.read()
        return self._decoder.decode(data, 1_000_000)

    def _save(self, image: Image.Image, entry: Entry, kind: str) -> None:
        image.save(self._folder / f"{self._names.claim(stem(entry.name))}-{kind}.png")
