"""An ONNX graph that is put together from traced calls, with standard operators only."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, NamedTuple
from unittest import mock

import numpy as np
import torch
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn

from fewsight.encoder.graph import StandardGraph
from fewsight.inference import inference
from fewsight.portable.lowering import Lowered

_WRITTEN = "fewsight"  # the domain of a `Written` layer's node, until it is written out
_LARGE = 100_000  # numbers


class Value(NamedTuple):
    """A tensor of the graph."""

    name: str
    example: (
        Tensor  # which is traced in its place. A free axis must be longer than 1, or it is taken to be fixed.
    )
    free: tuple[int, ...] = ()  # the axes whose lengths depend on the image

    def info(self, name: str | None = None) -> ValueInfoProto:
        shape = [None if axis in self.free else length for axis, length in enumerate(self.example.shape)]
        kind = helper.np_dtype_to_tensor_dtype(self.example.numpy().dtype)
        return helper.make_tensor_value_info(name or self.name, kind, shape)


class Written(nn.Module):
    """Stands in for a layer that isn't traced, as `write` adds its nodes to the graph."""

    def __init__(self, graph: "PortableGraph", write: Callable[[str], str], width: int) -> None:
        super().__init__()
        self.number, self.width = len(graph.writers), width
        graph.writers.append(write)

    def forward(self, x: Tensor) -> Tensor:
        shape = (*x.shape[:-1], self.width)
        if not torch.compiler.is_exporting():
            return x.new_ones(shape)
        attributes: dict[str, Any] = {"number": self.number}
        return torch.onnx.ops.symbolic(
            f"{_WRITTEN}::Layer", [x], attributes, dtype=x.dtype, shape=shape, version=1
        )


class PortableGraph(StandardGraph):
    opsets: ClassVar = {"": 20}

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[ValueInfoProto] = []
        self.writers: list[Callable[[str], str]] = []
        self._known: set[str] = set()

    def input(self, value: Value, *, is_optional: bool = False) -> Value:
        """An optional input's default is its example."""
        self.inputs.append(value.info())
        if is_optional:
            self.constants.append(numpy_helper.from_array(value.example.numpy(), value.name))
        return value

    def call(
        self, function: Callable[..., Sequence[Tensor]], *inputs: Value, halve: bool = False
    ) -> list[Value]:
        """Trace a function of tensors. With `halve`, its large constants are stored in half the bytes."""
        module, examples = _Call(function).eval(), tuple(each.example for each in inputs)
        free = tuple(dict.fromkeys(each.free, torch.export.Dim.DYNAMIC) for each in inputs)
        with inference(), _quietly():
            results = module(*examples)
            program = torch.export.export(module, examples, dynamic_shapes=(free,), strict=False)
            traced = torch.onnx.export(program, opset_version=self.opsets[""], verbose=False)
        assert traced
        proto = traced.model_proto.graph
        names = self._inline(proto, [each.name for each in inputs], halve=halve)
        return [
            Value(name, result.contiguous(), _free_axes(output))
            for name, result, output in zip(names, results, proto.output, strict=True)
        ]

    def either(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[str]:
        """Only one of the two runs."""
        first, second = self._body(then)[0], self._body(otherwise)[0]
        return self.add(
            "If", condition.name, outputs=len(first.output), then_branch=first, else_branch=second
        )

    def for_each(self, rows: Value, function: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """Join the function's results [1, ...] for each of the rows, of which there may be none."""
        number, going = (Value(f"loop_{next(self._numbers)}", torch.tensor(each)) for each in (0, True))

        def step() -> list[Value]:
            return [going, *function(Value(self.apply("Gather", padded, number.name), rows.example[0]))]

        # Runtimes differ over a loop of no steps. So it then takes one, of a row of zeros, which is dropped.
        count, pads = self.apply("Shape", rows.name, end=1), [0] * 2 * rows.example.ndim
        pads[rows.example.ndim] = 1
        padded = self.apply("Pad", rows.name, torch.tensor(pads))
        body, (_, *results) = self._body(step, number, going)
        steps = self.apply("Squeeze", self.apply("Max", count, torch.tensor([1])))
        joined = []
        for name, result in zip(
            self.add("Loop", steps, torch.tensor(True), outputs=len(results), body=body), results, strict=True
        ):
            name = self.apply(
                "Slice", self.apply("Squeeze", name, torch.tensor([1])), torch.tensor([0]), count
            )
            joined.append(Value(name, torch.cat([result.example] * len(rows.example)), free=(0,)))
        return joined

    def _body(
        self, build: Callable[[], Sequence[Value]], *inputs: Value
    ) -> tuple[GraphProto, Sequence[Value]]:
        outer, self.nodes = self.nodes, []
        results = build()
        outputs = [each.info(self.apply("Identity", each.name)) for each in results]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(
            nodes, f"body_{next(self._numbers)}", [each.info() for each in inputs], outputs
        ), results

    def model(self, outputs: Mapping[str, Value]) -> ModelProto:
        named = [helper.make_node("Identity", [value.name], [name]) for name, value in outputs.items()]
        infos = [value.info(name) for name, value in outputs.items()]
        graph = helper.make_graph([*self.nodes, *named], "fewsight", self.inputs, infos, self.constants)
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="fewsight")

    def _name(self, value: str | Tensor) -> str:
        return value if isinstance(value, str) else self._constant(value.detach().contiguous().numpy())

    def _constant(self, array: np.ndarray[Any, Any]) -> str:
        """Equal constants are stored once."""
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        if (name := f"c{digest.hexdigest()[:12]}") not in self._known:
            self._known.add(name)
            self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _halved(self, array: np.ndarray[Any, Any]) -> str:
        """Store float32 as float16, and float16 as bytes with a scale for each row."""
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        if array.dtype != np.float16:
            return self.apply("Cast", self._constant(array.astype(np.float16)), to=kind)
        scale = np.abs(array).max(-1, keepdims=True).astype(np.float32).clip(1e-12) / 127
        levels = self.apply(
            "Cast", self._constant((array / scale).round().astype(np.int8)), to=TensorProto.FLOAT
        )
        return self.apply("Cast", self.apply("Mul", levels, self._constant(scale)), to=kind)

    def _inline(self, traced: GraphProto, inputs: Sequence[str], *, halve: bool) -> list[str]:
        names = {"": ""} | {each.name: name for each, name in zip(traced.input, inputs, strict=True)}
        for constant in traced.initializer:
            array = numpy_helper.to_array(constant)
            is_halved = halve and array.dtype.kind == "f" and array.size > _LARGE
            names[constant.name] = self._halved(array) if is_halved else self._constant(array)
        for node in traced.node:
            taken = [names[name] for name in node.input]
            if node.domain == _WRITTEN:
                names[node.output[0]] = self.writers[node.attribute[0].i](*taken)
                continue
            assert not any(each.HasField("g") for each in node.attribute), (
                "its names would have to be mapped too"
            )
            names.update(
                zip(node.output, self.add(node.op_type, *taken, outputs=len(node.output)), strict=True)
            )
            self.nodes[-1].attribute.extend(node.attribute)
        return [names[each.name] for each in traced.output]


class _Call(nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with Lowered():
            return tuple(self._function(*tensors))


def _free_axes(value: ValueInfoProto) -> tuple[int, ...]:
    return tuple(
        axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if not dim.HasField("dim_value")
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter talks of its own future, of torchvision's operators and of what it didn't fold.

    It also spends a tenth of its time on noting where each node was called from.
    """
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        stack.enter_context(mock.patch("torch.fx.config.do_not_emit_stack_traces", True, create=True))
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
