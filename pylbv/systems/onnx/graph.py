"""Build an ONNX graph. A value in the graph is referred to by its name."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from pylbv.systems.onnx.session import start_session

_CONTRIB_OPERATORS = ("DynamicQuantizeMatMul", "FusedMatMul", "MultiHeadAttention")
_MAX_INLINE_BYTES = 256  # shapes and axes must be stored in the graph itself, which holds 2 GB at most
_QUANTISATION_BLOCK_ROWS = 64  # which fit in the processor's cache
_GELU_NEGATIVE_BOUND = 0.2  # no GELU output is further below 0

type Inputs = Mapping[str, Sequence[int | str]]  # shapes by name; an empty one declares a single int64


class Graph:
    def __init__(self, int8: bool, gpu: bool = False, paired: bool = False) -> None:
        """Start a graph in float32. With `int8` it has 8-bit products or, on a `gpu`, is in float16 throughout.

        `paired` is passed to `_quantise_weights`.
        """
        self.gpu, self.int8, self.paired = gpu, int8 and not gpu, paired
        self.dtype = np.dtype(np.float16 if int8 and gpu else np.float32)
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *inputs: str | np.ndarray | list[int], **attributes: Any) -> str:
        """Add `operator`, whose `inputs` are value names or constants, and return the name of its output."""
        names = [value if isinstance(value, str) else self._add_constant(np.asarray(value)) for value in inputs]
        output, domain = f"value{len(self.nodes)}", "com.microsoft" if operator in _CONTRIB_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def add_cast(self, inputs: str) -> str:
        """Add a conversion of the float32 `inputs` to the graph's precision, if that differs."""
        return inputs if self.dtype == np.float32 else self("Cast", inputs, to=TensorProto.FLOAT16)

    def add_linear(self, inputs: str, weights: np.ndarray, bias: np.ndarray, exact: bool = False) -> str:
        """Add `inputs @ weights.T + bias`. In int8, unless `exact`, each weight row has a scale, and the inputs one."""
        if exact or not self.int8:
            return self("Add", self("MatMul", inputs, weights.T), bias)
        codes, scales = _quantise_weights(weights, self.paired)
        if self.paired or not has_signed_product_overflow():
            return self("DynamicQuantizeMatMul", inputs, codes, scales, "", bias)
        zero_points = np.full(len(scales), 128, np.uint8)  # unsigned weights give the same sums, more slowly
        return self("DynamicQuantizeMatMul", inputs, codes.view(np.uint8) ^ zero_points, scales, zero_points, bias)

    def add_gelu(self, inputs: str) -> str:
        """Add a GELU of `inputs`. Paired int8 takes the faster tanh form, which errs a twentieth as much as int8."""
        return self("Gelu", inputs, approximate="tanh" if self.int8 and self.paired else "none")

    def add_framewise_linear(self, inputs: str, weights: np.ndarray, bias: np.ndarray) -> str:
        """Add a linear layer on GELU outputs `inputs` with a scale per frame, as a few frames are 100 times larger."""
        if not self.int8:
            return self.add_linear(inputs, weights, bias)
        peaks = self("Max", self("ReduceMax", inputs, [-1]), np.array(_GELU_NEGATIVE_BOUND, np.float32))
        scaled = self.add_linear(self("Div", inputs, peaks), weights, np.zeros_like(bias))
        return self("Add", self("Mul", scaled, peaks), bias)

    def add_standardisation(self, inputs: str, width: int) -> str:
        """Add a layer normalisation without parameters over the last `width` values of `inputs`."""
        return self("LayerNormalization", inputs, np.ones(width, np.float32))

    @property
    def large_constants(self) -> dict[str, np.ndarray]:
        """Those that are kept outside the serialised model."""
        return {name: array for name, array in self.constants.items() if array.nbytes > _MAX_INLINE_BYTES}

    def create_session(
        self, inputs: Inputs, outputs: Mapping[str, str], arena: bool = True
    ) -> onnxruntime.InferenceSession:
        """Return a session of `inputs` and `outputs`, as in `serialise_model`. For `arena`, see `start_session`."""
        model = self.serialise_model(inputs, outputs, "memory", dict.fromkeys(self.large_constants, 0))
        return start_session(model, self.large_constants, self.gpu, arena)

    def serialise_model(
        self, inputs: Inputs, outputs: Mapping[str, str], filename: str, offsets: Mapping[str, int]
    ) -> bytes:
        """Return a model that takes `inputs` and gives `outputs` (name to value), both in float32.

        Its large constants are at their byte `offsets` in `filename`.
        """
        aliases = [
            helper.make_node("Cast", [value], [name], to=TensorProto.FLOAT)
            for name, value in outputs.items()
            if name != value
        ]
        graph = helper.make_graph(
            self.nodes + aliases,
            "network",
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT if shape else TensorProto.INT64, shape or [1])
                for name, shape in inputs.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [_build_initializer(name, array, filename, offsets.get(name)) for name, array in self.constants.items()],
        )
        operator_sets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=9, opset_imports=operator_sets).SerializeToString()

    def _add_constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(array, self.dtype if array.dtype == np.float32 else None, order="C")
        return name


def _build_initializer(name: str, array: np.ndarray, filename: str, offset: int | None) -> TensorProto:
    """Return a tensor that refers to `offset` in `filename`, or that contains `array` if `offset` is None."""
    if offset is None:
        return numpy_helper.from_array(array, name)
    tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", filename), ("offset", offset), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _quantise_weights(weights: np.ndarray, paired: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the transpose of `weights` in int8, and the scale of each row.

    With `paired`, the codes of columns 2k and 2k + 1 sum to at most 128, so that no processor's signed product
    overflows. That adds about a tenth to the quantisation error of Whisper's outputs, where 7-bit codes add a half.
    """
    codes, scales = np.empty(weights.shape[::-1], np.int8), np.empty(len(weights), np.float32)
    for start in range(0, len(weights), _QUANTISATION_BLOCK_ROWS):
        rows = slice(start, start + _QUANTISATION_BLOCK_ROWS)
        peaks = np.abs(weights[rows]).max(axis=1, initial=1e-20)
        if paired:
            peaks = np.maximum(peaks, np.abs(weights[rows, :-1:2] + weights[rows, 1::2]).max(axis=1))
        scales[rows] = peaks / 127
        scaled = weights[rows] / scales[rows, None]
        codes[:, rows] = np.rint(scaled, out=scaled).astype(np.int8).T
    return codes, scales


@cache
def has_signed_product_overflow() -> bool:
    """Return whether the processor adds pairs of 8-bit products in 16 bits, which saturate, as it does without VNNI."""
    graph, ones = Graph(int8=False), np.ones((16, 64), np.float32)
    sums = graph("DynamicQuantizeMatMul", "ones", np.full((64, 16), 127, np.int8), ones[0, :16])
    session = graph.create_session({"ones": ones.shape}, {"sums": sums})
    return not np.allclose(session.run(None, {"ones": ones}), 64 * 127)
