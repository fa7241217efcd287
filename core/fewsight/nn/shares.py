"""The views' shares under which left-out support images' labels are likeliest.

The judge is ridge regression on the mixed cosines. It is close kin to whitened prototypes, and its leave-one-out
answers and their gradient come in closed form. So this needs no autograd, which a host program may have turned off.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# The unknowns are the logs of each view's weight, of the ridge and of the logits' scale. Each has a normal prior.
_RIDGE, _SCALE = 0.1, 7.0
_VIEW_DEVIATION, _OTHER_DEVIATION = 2.0, 1.0
_MISFILED = 0.1  # so that a wrong label can't outweigh the right ones
# Adagrad, stopped early: the optimum is flat, and a fixed count keeps the result smooth in the features.
_STEPS, _RATE, _DAMPING = 8, 0.7, 9.0


def likeliest_shares(cosines: Tensor, truth: Tensor, prior: Tensor) -> Tensor:  # [view]
    """cosines: [view, image, image]; truth: [image]; prior: [view], summing to 1."""
    start = torch.cat([prior, prior.new_tensor([_RIDGE, _SCALE])]).log()
    variances = prior.new_tensor([_VIEW_DEVIATION] * len(prior) + [_OTHER_DEVIATION] * 2).square()
    labels, logs, squares = F.one_hot(truth).to(cosines.dtype), start, torch.full_like(start, _DAMPING)
    for _ in range(_STEPS):
        gradient = loss_gradient(cosines, labels, logs) + (logs - start) / variances
        squares = squares + gradient.square()
        logs = logs - _RATE * gradient * squares.rsqrt()
    return logs[:-2].softmax(0)


def loss_gradient(cosines: Tensor, labels: Tensor, logs: Tensor) -> Tensor:
    """Differentiate −Σ log((1 − ε)·p + ε / classes), where p is the chance that a left-out image gets its label."""
    shares, (ridge, scale) = logs[:-2].softmax(0), logs[-2:].exp()
    kernel = torch.tensordot(shares, cosines, 1) + ridge * torch.eye(len(labels), device=labels.device)
    inverse, targets = torch.cholesky_inverse(torch.linalg.cholesky(kernel)), labels - labels.mean(0)
    dual, leverage = inverse @ targets, inverse.diagonal()[:, None]
    residuals = dual / leverage  # [image, class]: each image's target, less what the others predict
    logits = scale * (targets - residuals)
    probabilities = logits.softmax(1)
    right = (1 - _MISFILED) * (probabilities * labels).sum(1, keepdim=True)

    by_logits = (probabilities - labels) * right / (right + _MISFILED / labels.shape[1])
    by_dual = -scale * by_logits / leverage
    by_kernel = inverse @ ((by_dual * residuals).sum(1, keepdim=True) * inverse - by_dual @ dual.T)
    by_shares = cosines.flatten(1) @ by_kernel.flatten()
    others = torch.stack([ridge * by_kernel.trace(), (by_logits * logits).sum()])
    return torch.cat([shares * (by_shares - shares @ by_shares), others])
