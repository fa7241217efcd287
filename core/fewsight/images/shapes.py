"""An image's size as it is shown, and where its stored pixels end up."""

from typing import NamedTuple, Self

from PIL import Image

from fewsight.results import Box

_Turn = Image.Transpose
_SWAPS_AXES = (_Turn.ROTATE_90, _Turn.ROTATE_270, _Turn.TRANSPOSE, _Turn.TRANSVERSE)
_MIRRORS_X = (_Turn.FLIP_LEFT_RIGHT, _Turn.ROTATE_180, _Turn.ROTATE_270, _Turn.TRANSVERSE)
_MIRRORS_Y = (_Turn.FLIP_TOP_BOTTOM, _Turn.ROTATE_180, _Turn.ROTATE_90, _Turn.TRANSVERSE)


class Shape(NamedTuple):
    """The upright image's size, and the `Image.Transpose` that makes the stored one upright."""

    width: int
    height: int
    turn: int | None = None

    @classmethod
    def of(cls, stored: tuple[int, int], turn: Image.Transpose | None) -> Self:
        width, height = stored[::-1] if turn in _SWAPS_AXES else stored
        return cls(width, height, turn)

    @property
    def is_stored_sideways(self) -> bool:
        return self.turn in _SWAPS_AXES

    def upright(self, box: Box) -> Box:
        """From fractions of the stored image to fractions of the upright one."""
        x0, y0, x1, y1 = (box[1], box[0], box[3], box[2]) if self.is_stored_sideways else box
        if self.turn in _MIRRORS_X:
            x0, x1 = 1 - x1, 1 - x0
        if self.turn in _MIRRORS_Y:
            y0, y1 = 1 - y1, 1 - y0
        return x0, y0, x1, y1
