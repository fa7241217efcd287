"""Equivalents of the torch functions that ONNX lacks, or that some of its runtimes do."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _searchsorted(sorted_values: Tensor, values: Tensor) -> Tensor:
    return (sorted_values < values[..., None]).long().sum(-1)


def _repeat_interleave(counts: Tensor, *, output_size: int) -> Tensor:
    return _searchsorted(counts.cumsum(0), torch.arange(1, output_size + 1))


def _quantile(values: Tensor, shares: Tensor) -> Tensor:
    ordered, places = values.flatten().sort().values, shares * (values.numel() - 1)
    return ordered[places.floor().long()].lerp(ordered[places.ceil().long()], places - places.floor())


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    larger = x.abs().maximum(y.abs())
    return larger * ((x / larger).square() + (y / larger).square()).sqrt()


def _adaptive_avg_pool2d(maps: Tensor, side: int) -> Tensor:
    def means(length: int) -> Tensor:  # [side, length]
        cells, places = torch.arange(side)[:, None], torch.arange(length)
        inside = ((places + 1) * side > cells * length) & (places * side < (cells + 1) * length)
        return inside.float() / inside.float().sum(1, keepdim=True)

    return means(maps.shape[-2]) @ maps @ means(maps.shape[-1]).T


_EQUIVALENTS: Mapping[Callable[..., Any], Callable[..., Any]] = {
    torch.searchsorted: _searchsorted,
    torch.repeat_interleave: _repeat_interleave,
    F.adaptive_avg_pool2d: _adaptive_avg_pool2d,
    Tensor.quantile: _quantile,
    Tensor.hypot: _hypot,
    Tensor.half: Tensor.float,
    Tensor.double: Tensor.float,
}


class Lowered(TorchFunctionMode):
    """Within it, this thread calls the equivalents."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _EQUIVALENTS.get(function, function)(*args, **(kwargs or {}))
