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


def _new_tensor(like: Tensor, data: Any, **options: Any) -> Tensor:
    """Torch's own would fix a length that depends on the image."""
    if isinstance(data, list) and any(isinstance(each, torch.SymInt) for each in data):
        return torch.stack([torch.scalar_tensor(each, dtype=like.dtype) for each in data])
    return like.new_tensor(data, **options)


def _linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    """Torch's own would fix the number of steps."""
    places = torch.arange(steps, **options).float()
    return start + (end - start) * places / places[-1].clamp_min(1)


def _sort(values: Tensor, *, descending: bool = False, stable: bool = False) -> Any:
    """ONNX's `TopK` is stable."""
    return values.topk(values.shape[-1], largest=descending)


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
    Tensor.new_tensor: _new_tensor,
    Tensor.sort: _sort,
    torch.linspace: _linspace,
    Tensor.half: Tensor.float,
    Tensor.double: Tensor.float,
}


class Lowered(TorchFunctionMode):
    """Within it, this thread calls the equivalents."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _EQUIVALENTS.get(function, function)(*args, **(kwargs or {}))
