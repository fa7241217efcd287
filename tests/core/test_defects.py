"""What the kinds of defect, and the normal images' blemishes, are learned from. The patches are made up."""

import pytest
import torch

from fewsight.tasks.inspect.defects import Defects, Example
from fewsight.tasks.inspect.normality import Patches

PATCHES, CHANNELS = 16, 8


def example(kind, group, marks, boxed=None):
    """Each of `marks` is a rare patch, which shows the channel of the same number."""
    tokens = 0.01 * torch.randn(PATCHES, CHANNELS, generator=torch.Generator().manual_seed(group))
    tokens[:, 0] += 1
    tokens[marks] = torch.eye(CHANNELS)[marks]
    rarity = torch.zeros(PATCHES).index_fill(0, torch.tensor(marks), 5)
    marked = None if boxed is None else torch.eye(PATCHES)[boxed]
    return Example(Patches.of(tokens.view(1, 4, 4, 1, CHANNELS)), rarity, kind, group, marked)


@pytest.mark.parametrize(("boxed", "other"), [(1, 2), (2, 1)])
def test_a_box_on_a_normal_image_says_which_mark_is_the_harmless_one(boxed, other):
    normal = [example(-1, group, [1, 2], boxed) for group in range(3)]
    defective = [example(0, group, [3]) for group in range(3, 6)]
    defects, _ = Defects.fit(normal + defective, kinds=1)
    harmless, unmarked, defect = (
        defects(query.patches, query.rarity).contrast
        for query in (example(-1, 9, [mark]) for mark in (boxed, other, 3))
    )
    assert harmless + 0.5 < unmarked < defect - 0.5
