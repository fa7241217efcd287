"""What one would do without these papers: two classifiers on the backbone's plain output."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.grouping import Grouping

_C = 100


def mean_prototypes(support: Tensor, grouping: Grouping, queries: Tensor) -> Tensor:  # [query]
    """The class whose mean is nearest by cosine. All vectors are of unit length."""
    return (queries @ F.normalize(grouping.sum(support), dim=1).T).argmax(1)


def logistic_regression(support: Tensor, grouping: Grouping, queries: Tensor) -> Tensor:  # [query]
    return F.linear(queries, *logistic_layer(support, grouping)).argmax(1)


def logistic_layer(support: Tensor, grouping: Grouping) -> tuple[Tensor, Tensor]:  # [class, channel], [class]
    """Minimises C·Σ cross-entropy + ½‖W‖² with C = 100, in the span of the support, where the optimum lies."""
    basis = torch.linalg.qr(support.T).Q
    support = F.pad(support @ basis, (0, 1), value=1.0)
    targets = F.one_hot(grouping.index).float()
    penalty = F.pad(torch.full_like(support[0, 1:], 1 / _C), (0, 1))[:, None]  # none on the intercept
    # Nesterov's method, with the step and the momentum that the objective's curvature allows.
    curvature = float(torch.linalg.matrix_norm(support, 2)) ** 2 / 2 + 1 / _C
    momentum = 1 - 2 / ((curvature * _C) ** 0.5 + 1)
    weights = ahead = support.new_zeros(support.shape[1], grouping.way)
    for _ in range(int(4 * (curvature * _C) ** 0.5)):
        gradient = torch.addmm(penalty * ahead, support.T, (support @ ahead).softmax(1) - targets)
        previous, weights = weights, ahead.add(gradient, alpha=-1 / curvature)
        ahead = previous.lerp(weights, 1 + momentum)
    return (basis @ weights[:-1]).T, weights[-1]
