"""The base of all that a fit learns, and its form as bytes."""

import json
from dataclasses import dataclass, fields
from typing import Any, ClassVar, ParamSpec, Protocol, Self, TypeVar

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

Arguments = ParamSpec("Arguments")
Result_co = TypeVar("Result_co", covariant=True)


class _Forwards(Protocol[Arguments, Result_co]):
    def forward(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result_co: ...


@dataclass(eq=False)
class Fitted(nn.Module):
    """A dataclass that is a module, with its tensors as buffers, so that an export carries them.

    Each field is a tensor, another `Fitted`, or a JSON value with tuples for lists. None may have a default, which
    would hide the buffer. Threads share one, so make a changed copy with `dataclasses.replace`.
    """

    _kinds: ClassVar[dict[str, type["Fitted"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Fitted._kinds[f"{cls.__module__}.{cls.__name__}"] = cls

    def __new__(cls, *_: object, **__: object) -> Self:
        nn.Module.__init__(self := super().__new__(cls))  # which a dataclass's own `__init__` doesn't call
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)

    def __call__(
        self: _Forwards[Arguments, Result_co], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result_co:
        """Call `forward`, with its own types."""
        return self.forward(*args, **kwargs)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for _, tensor in self.named_buffers(remove_duplicate=False))

    def to_bytes(self) -> bytes:
        """Write one safetensors file, in which a JSON outline names the modules and the tensors."""
        tensors: dict[str, Tensor] = {}

        def outline(part: Tensor | Fitted) -> dict[str, Any]:
            if isinstance(part, Tensor):
                tensors[name := str(len(tensors))] = part.cpu().clone(memory_format=torch.contiguous_format)
                return {"$tensor": name}
            parts = {field.name: getattr(part, field.name) for field in fields(part)}
            return {"$module": f"{type(part).__module__}.{type(part).__name__}", **parts}

        text = bytearray(json.dumps(self, default=outline).encode())
        return save({**tensors, "outline": torch.frombuffer(text, dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device | str = "cpu") -> Self:
        tensors = load(data)

        def build(parts: dict[str, Any]) -> Tensor | Fitted:
            if "$tensor" in parts:
                return tensors[parts["$tensor"]].to(device)
            kind = Fitted._kinds[parts.pop("$module")]
            return kind(**{name: _with_tuples(part) for name, part in parts.items()})

        built: Self = json.loads(tensors["outline"].numpy().tobytes(), object_hook=build)
        return built


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
