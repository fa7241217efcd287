"""From a file to the inputs of an exported model, by the steps that a query takes in the service."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewsight.images.decoder import Decoder
from fewsight.images.levels import stretch_of
from fewsight.images.parts import WHOLE
from fewsight.images.pictures import PictureSize
from fewsight.results import Box


class Reading(NamedTuple):
    """The model would resize an image itself. These steps also repeat the rounding that its support has had."""

    picture: PictureSize
    pixels: int  # the most that are left of that
    crop: Box | None
    is_deep: bool  # whether the model takes `levels`

    def inputs(self, decoder: Decoder, data: bytes, *, is_cut: bool = False) -> dict[str, NDArray[Any]]:
        """A stored picture `is_cut` already. A file is cut before it is reduced, so the model mustn't cut it again."""
        if self.crop and not is_cut:
            data = decoder.picture(data, self.picture, self.crop)
        image = decoder.shrunk(data, self.picture, self.pixels)
        optional = {"box": self.crop and WHOLE, "levels": self.is_deep and stretch_of(image)}
        given = {name: np.array(numbers, np.float32) for name, numbers in optional.items() if numbers}
        return {"image": np.asarray(image), **given}
