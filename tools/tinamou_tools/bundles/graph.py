"""Reading and editing the graph in a TFLite file. Tensors are named by their index in the file."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

Operator = Any  # schema.OperatorT, which has no type annotations

_OPERATOR_NAMES: dict[int, str] = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
_TYPES = {schema.TensorType.FLOAT32: np.dtype("<f4"), schema.TensorType.INT32: np.dtype("<i4")}
_ABSENT = -1  # stands for an optional input that is left out


class Graph:
    """The first graph of a model. Operators may be added in any order, since `to_bytes` sorts them."""

    def __init__(self, content: bytes) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        self._graph = self._model.subgraphs[0]
        self.inputs: list[int] = list(self._graph.inputs)
        self.outputs: list[int] = list(self._graph.outputs)
        self._makers = {int(tensor): one for one in self._graph.operators for tensor in one.outputs}

    def kind(self, operator: Operator) -> str:
        """The operator's name in the TFLite schema, such as CONV_2D."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        return _OPERATOR_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")

    def operators(self, kind: str) -> list[Operator]:
        return [one for one in self._graph.operators if self.kind(one) == kind]

    def upstream(self, tensor: int) -> Iterator[Operator]:
        """The operator that makes a tensor, then the maker of that operator's first input, and so on."""
        while operator := self._makers.get(tensor):
            yield operator
            tensor = operator.inputs[0]

    def shape(self, tensor: int) -> tuple[int, ...]:
        return tuple(int(size) for size in self._graph.tensors[tensor].shape)

    def values(self, tensor: int) -> NDArray[Any]:
        """A constant's values. Raises `LookupError` unless the tensor is a float32 or int32 constant."""
        described = self._graph.tensors[tensor]
        data = self._model.buffers[described.buffer].data
        if data is None:
            raise LookupError(f"tensor {tensor} is not a constant")
        return np.frombuffer(data, _TYPES[described.type]).reshape(self.shape(tensor))

    def fix_shapes(self, shapes: Mapping[int, Sequence[int]]) -> None:
        """Fix the shapes of tensors, so that the graph does not work any of them out as it runs."""
        for tensor, shape in shapes.items():
            self._graph.tensors[tensor].shape = list(shape)
            self._graph.tensors[tensor].shapeSignature = None
        for reshape in self.operators("RESHAPE"):
            reshape.inputs = [reshape.inputs[0], self.constant(self.shape(reshape.outputs[0]))]

    def constant(self, values: ArrayLike) -> int:
        """Whole numbers become int32, and others float32."""
        array = np.asarray(values)
        kind = schema.TensorType.INT32 if array.dtype.kind == "i" else schema.TensorType.FLOAT32
        return self._add_constant(array.astype(_TYPES[kind]), kind)

    def half_constant(self, values: NDArray[np.float32]) -> int:
        """A float32 tensor that the file stores as float16."""
        stored = self._add_constant(values.astype("<f2"), schema.TensorType.FLOAT16)
        return self.add("DEQUANTIZE", [stored], values.shape)

    def add(self, kind: str, inputs: Sequence[int], shape: Sequence[int], options: Any = None) -> int:
        """Add an operator, and return its output: a new float32 tensor of this shape."""
        number = getattr(schema.BuiltinOperator, kind)
        self._model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        )
        output = self._add_tensor(shape, schema.TensorType.FLOAT32, buffer=0)
        operator = schema.OperatorT(len(self._model.operatorCodes) - 1, list(inputs), [output])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self._graph.operators.append(operator)
        self._makers[output] = operator
        return output

    def reshape(self, tensor: int, shape: Sequence[int]) -> int:
        return self.add("RESHAPE", [tensor, self.constant(shape)], shape)

    def slice(self, tensor: int, begin: Sequence[int], shape: Sequence[int]) -> int:
        return self.add("SLICE", [tensor, self.constant(begin), self.constant(shape)], shape)

    def arithmetic(self, kind: str, left: int, right: int) -> int:
        """ADD, SUB or MUL, with NumPy's rules for shapes that differ."""
        options = getattr(schema, f"{kind.title()}OptionsT")()
        return self.add(
            kind, [left, right], np.broadcast_shapes(self.shape(left), self.shape(right)), options
        )

    def replace(self, old: int, new: int) -> None:
        """Make every operator that reads one tensor read another."""
        for operator in self._graph.operators:
            operator.inputs = [new if tensor == old else tensor for tensor in operator.inputs]

    def to_bytes(self) -> bytes:
        """The file, with only what the outputs depend on. It renumbers the tensors, so call it last."""
        operators = self._needed_operators()
        used = [*self.inputs, *(tensor for one in operators for tensor in (*one.inputs, *one.outputs))]
        kept = [tensor for tensor in dict.fromkeys(used) if tensor != _ABSENT]
        numbers = {tensor: number for number, tensor in enumerate(kept)} | {_ABSENT: _ABSENT}
        model, graph = self._model, self._graph

        graph.tensors, buffers = [graph.tensors[tensor] for tensor in kept], [schema.BufferT()]
        for tensor in graph.tensors:
            buffers.append(model.buffers[tensor.buffer])
            tensor.buffer = len(buffers) - 1
        # An old runtime refuses a file that so much as lists an operator that it lacks.
        codes = list(dict.fromkeys(operator.opcodeIndex for operator in operators))
        for operator in operators:
            operator.opcodeIndex = codes.index(operator.opcodeIndex)
            operator.inputs = [numbers[tensor] for tensor in operator.inputs]
            operator.outputs = [numbers[tensor] for tensor in operator.outputs]
        graph.operators = operators
        graph.inputs = [numbers[tensor] for tensor in self.inputs]
        graph.outputs = [numbers[tensor] for tensor in self.outputs]

        codes = [model.operatorCodes[code] for code in codes]
        result = schema.ModelT(version=model.version, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
        builder = flatbuffers.Builder()
        builder.Finish(result.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _add_constant(self, values: NDArray[Any], kind: int) -> int:
        self._model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        return self._add_tensor(values.shape, kind, len(self._model.buffers) - 1)

    def _add_tensor(self, shape: Sequence[int], kind: int, buffer: int) -> int:
        name = f"tinamou/{len(self._graph.tensors)}"
        self._graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name))
        return len(self._graph.tensors) - 1

    def _needed_operators(self) -> list[Operator]:
        """The operators that the outputs depend on, each after those that make its inputs."""
        needs: dict[Operator, list[Operator]] = {}
        waiting = [self._makers[tensor] for tensor in self.outputs]
        while waiting:
            if (operator := waiting.pop()) not in needs:
                needs[operator] = [self._makers[one] for one in operator.inputs if one in self._makers]
                waiting += needs[operator]
        return list(TopologicalSorter(needs).static_order())
