"""`--heatmaps`: images with their heat maps drawn on them."""

from pathlib import Path

from fewsight.datasets.listing import Entry
from fewsight.datasets.names import FileNames, stem
from fewsight.images import Decoder
from fewsight.images.overlay import overlay
from fewsight.results import Highlights

_PIXELS = 1_000_000


class Overlays:
    """Writes NAME-heatmap.png, with a number added where two images share a name."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._names = FileNames()
        self._decoder = Decoder()

    def write(self, entry: Entry, highlights: Highlights) -> None:
        drawn = overlay(self._decoder.decode(entry.read(), _PIXELS), highlights)
        drawn.save(self._folder / f"{self._names.claim(stem(entry.name))}-heatmap.png")
