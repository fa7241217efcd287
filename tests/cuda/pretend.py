"""Tensors that compute on the CPU, say that they are on cuda:0, and refuse what CUDA refuses."""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CARD = torch.device("cuda:0")
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as"}


class OnCard(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = CARD, True, False


def _check_devices(name, tensors):
    """A CPU scalar may join in arithmetic, and CPU indices may index a tensor on the card."""
    on_cpu = [each for each in tensors if not isinstance(each, OnCard)]
    if len(on_cpu) == len(tensors) or name in _ACROSS_DEVICES:
        return
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name == "__getitem__" and (isinstance(tensors[0], OnCard) or all(not t.ndim for t in tensors[1:])):
        return
    if name == "__setitem__" and isinstance(tensors[0], OnCard):
        on_cpu = [each for each in on_cpu if each.dtype == tensors[0].dtype and each is tensors[-1]]
    if any(each.ndim or name in ("cat", "stack") for each in on_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")


class _Card(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "_has_compatible_shallow_copy_type":
            return False  # so that `Module.to` makes new parameters, which can be of another class
        if name == "_parse_to":
            return function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        target = kwargs.pop("device", None)
        if name == "cpu":
            target = "cpu"
        elif name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            target = args[1].device if isinstance(args[1], Tensor) else args[1]
            args = (args[0], args[1].dtype) if isinstance(args[1], Tensor) else (args[0], "cpu", *args[2:])
        elif target is None and not kwargs.get("force"):  # `numpy(force=True)` copies
            _check_devices(name, tensors)
        if target is None:
            deciding = tensors[:1] if name in (*_ACROSS_DEVICES, "__getitem__") else tensors
            to_card = any(isinstance(each, OnCard) for each in deciding)
        else:
            to_card = torch.device(target).type == "cuda"
            kwargs |= {} if name in ("to", "cpu") else {"device": "cpu" if to_card else target}
        if to_card and kwargs.get("generator"):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")

        def placed(result):
            return (
                result
                if isinstance(result, OnCard) == to_card
                else result.as_subclass(OnCard if to_card else Tensor)
            )

        result = function(*args, **kwargs)
        return tree_map_only(Tensor, placed, result) if name != "tolist" else result


@contextmanager
def pretend_card():
    """On this thread, and on those that start meanwhile."""
    run = threading.Thread.run

    def run_with_card(thread):
        with _Card():
            run(thread)

    with patch.object(threading.Thread, "run", run_with_card), _Card():
        yield CARD
