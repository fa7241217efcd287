"""The views that a checkpoint's embeddings hold, in their order, and how much each counts before any evidence.

The weights are not learned. Training would favour pooled patches, which win where the subject fills the frame, and
lose tens of points where it doesn't.
"""

from fewsight.config import ModelConfig, View
from fewsight.encoder.bilinear import Extractor
from fewsight.encoder.second import second_widths
from fewsight.encoder.views import COLOUR_WIDTH, LAYOUT_WIDTH, LEVELS_WIDTH
from fewsight.nn.views import SECOND

# The extractor's output, the class token, and the mean tokens a quarter, half and three quarters of the way.
_LEARNED = (("object", 1.0), ("object", 3.5), ("texture", 0.3), ("texture", 0.5), ("texture", 0.8))
_LAYOUT, _CENTRE, _COLOUR = 1.5, 2.5, 0.2
_LEVELS = 4.0  # the backbone sees colours too, but nothing of these
_OF_THE_SECOND = (14.0, 0.4, 2.0)  # its pooled output, and then the mean tokens of two blocks


def views_of(config: ModelConfig, extractor: Extractor) -> list[View]:
    views = [
        View(kind, width, prior) for width, (kind, prior) in zip(extractor.widths, _LEARNED, strict=False)
    ]
    if extractor.sees_more:
        views += [
            View("layout", LAYOUT_WIDTH, _LAYOUT),
            View("centre", extractor.widths[0], _CENTRE),
            View("colour", COLOUR_WIDTH, _COLOUR),
            View("colour", LEVELS_WIDTH, _LEVELS, is_optional=True),
        ]
    if config.second:
        widths = second_widths(config.second)
        views += [View(SECOND, width, prior) for width, prior in zip(widths, _OF_THE_SECOND, strict=False)]
    return views
