"""What the left-out support images say of an episode: how sure to be, and how many labels are wrong.

One model explains them. A label is misfiled with the chance ε, and otherwise follows the softmax of the scaled cosines.
Classes that overlap are confused narrowly, which a low scale explains. A misfiled image is plainly of another class,
which only ε explains. Labels that mean nothing are explained by neither. The posterior is summed on a grid.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewsight.nn.airn import MIN_SIGNIFICANCE
from fewsight.nn.cosine import Prototypes

_MISFILED = (0.003, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)  # about equally likely
_IN_KIND = 6.0  # the one-shot scale under which images seem to differ only by chance
# The scale's prior is log-normal. More images whiten more, which shrinks all cosines, so it grows with their number.
_SCALE_DEVIATION, _SCALE_GROWTH, _USUAL_IMAGES = 0.35, 0.15, 8
# The views were weighed on these very images, and retakes go unseen. The more the classes overlap, the more of the
# left-out skill is owed to that.
_OPTIMISM = 2.0
_DECISIVE = 4  # this multiple of the logits counts right answers, yet stays smooth in the features
_LEAK = 0.3  # nats for each image that AIRN weighs down: it has seen the labels, so it flatters the rest
_USUAL_MISFILED = 0.12  # the share of wrong labels that AIRN expects, from its training
_SHARPNESS = 2  # of the odds that follow from ε and from the evidence


class Evidence(NamedTuple):
    scale: Tensor  # []: of the logits
    misfiled: Tensor  # []: ε
    meaningful: Tensor  # []: the belief that the labels have to do with the images at all

    @classmethod
    def weigh(
        cls, alike: Prototypes, trusted: Prototypes, log_scale: Tensor, distinct: float = math.inf
    ) -> Self:
        """Average over two judges: one for which all images count `alike`, and one that goes by AIRN's weights.

        `distinct` is the images' one-shot scale. A few that share only their light look just like a class with
        misfiled members, so misfiling is believed only as far as the images differ in kind.
        """
        grouping, rows = alike.grouping, alike.grouping.left_out_rows
        if grouping.way == 1 or not len(rows):
            return cls(log_scale.exp(), log_scale.new_tensor(_USUAL_MISFILED), log_scale.new_ones(()))
        with torch.no_grad():
            truth = grouping.index[rows]
            steps, misfiled = torch.linspace(-3, 3, 13, device=rows.device), log_scale.new_tensor(_MISFILED)
            offsets = _SCALE_DEVIATION * steps + _SCALE_GROWTH * math.log(len(grouping.index) / _USUAL_IMAGES)
            cosines = torch.stack([judge.left_out(rows) for judge in (alike, trusted)])  # [judge, row, class]
            right = torch.stack(  # [scale, judge, row]
                [of_truth(scale * cosines, truth) for scale in (log_scale + offsets).exp()]
            )
            likelihood = log_ratio(right, misfiled[:, None, None, None], grouping.way)  # [ε, scale, judge]
            likelihood[..., 1] -= _LEAK * (1 - trusted.significance[rows]).sum()
            reluctance = 1 + (_IN_KIND / distinct) ** 2
            prior = reluctance * (1 - misfiled).log()[:, None, None] - steps[:, None].square() / 2
            joint = likelihood + prior - prior.expand_as(likelihood).logsumexp((0, 1, 2))
            posterior = joint.flatten().softmax(0).view_as(joint)
            scale, wrong = (
                (log_scale + posterior.sum((0, 2)) @ offsets).exp(),
                posterior.sum((1, 2)) @ misfiled,
            )
            accuracy = posterior.sum((0, 1)) @ of_truth(_DECISIVE * scale * cosines, truth).mean(1)
            skill = (grouping.way * accuracy - 1) / (grouping.way - 1)
            overlap = (1 - skill / (1 - wrong)).clamp(0, 1)
        meaningful = (_SHARPNESS * joint.logsumexp((0, 1, 2))).sigmoid()
        return cls(scale * (-_OPTIMISM * overlap**3).exp(), wrong, meaningful)

    def revised(self, significance: Tensor) -> Tensor:  # [image]
        """Bring AIRN's chances to this episode's ε. Where few labels are wrong, an odd image is likely just hard."""
        odds = (_USUAL_MISFILED / self.misfiled) ** _SHARPNESS
        return (odds * significance / (odds * significance + 1 - significance)).clamp(MIN_SIGNIFICANCE, 1)


def of_truth(logits: Tensor, truth: Tensor) -> Tensor:  # [..., row, class] -> [..., row]
    """Give each row's probability of its own class."""
    return logits.softmax(-1)[..., torch.arange(len(truth), device=truth.device), truth]


def log_ratio(right: Tensor, misfiled: Tensor | float, classes: int) -> Tensor:  # [..., row] -> [...]
    """Give the labels' log-likelihood, over that of labels drawn at random."""
    return ((1 - misfiled) * right * classes + misfiled).log().sum(-1)
