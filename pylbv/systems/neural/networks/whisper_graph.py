"""The ONNX graph of Whisper's encoder, and of its decoder's first step. Only the large products are ever in int8.

A batch has B windows, padded to T frames of d dimensions, and attention has H heads.

In the upper layers adjacent frames carry much the same language information, so a long window may be subsampled there:
one layer attends to all the frames, but outputs only every other one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # gives numpy the bfloat16 that safetensors asks it for
import numpy as np
from safetensors import safe_open

from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.weights import list_tensor_files
from pylbv.systems.onnx.graph import Graph

_CROSS_ATTENTION_OUTPUT_COUNT = 4  # of the decoder's last layers
_MIN_POOLING_SUM = np.array(1e-4, np.float32)  # below any frame's weight; subsampling may drop the only speech frame


class GraphBuilder:
    """Builds the graph of a Whisper. States are (B, T, d) in the encoder, and (B, d) in the decoder."""

    def __init__(self, encoder: Encoder, config: dict[str, Any], directory: Path, gpu: bool) -> None:
        self.encoder, self.config, self.width = encoder, config, config["d_model"]
        self.graph = Graph(encoder.precision.startswith("int8"), gpu, paired=encoder.precision == "int8_paired")
        self.files = {path: safe_open(path, "numpy", backend="pread") for path in list_tensor_files(directory)}
        self.tensors = {
            key.removeprefix("model."): (path, key) for path, file in self.files.items() for key in file.offset_keys()
        }

    def build_graph(self) -> tuple[Graph, dict, dict]:
        """Return the graph, its inputs' shapes and its outputs' values. Without tokens it ends at a pooled layer."""
        layers, tokens, subsampling = self.encoder.layers, self.encoder.tokens, self.encoder.subsampling_layer
        graph, outputs, states, pooling = self.graph, {}, self._add_embedding(), self.graph.add_cast("pooling")
        mask = graph.add_cast("mask") if graph.gpu else ""  # a single window has no padding, and is faster without
        for layer in range(1, 1 + (max(layers) if tokens is None else self.config["encoder_layers"])):
            prefix = f"encoder.layers.{layer - 1}"
            query_states = key_value_states = self._add_layer_norm(states, f"{prefix}.self_attn_layer_norm")
            if layer == subsampling:
                states, query_states = self._add_subsampling(states, 1), self._add_subsampling(query_states, 1)
            attention = self._add_self_attention(query_states, key_value_states, mask, f"{prefix}.self_attn")
            if layer == subsampling:
                pooling, mask = self._add_subsampling(pooling, 2), mask and self._add_subsampling(mask, 2)
                pooling = graph("Div", pooling, graph("Max", graph("ReduceSum", pooling, [2]), _MIN_POOLING_SUM))
            states, activations = self._add_feed_forward(graph("Add", states, attention), prefix)
            if layer in layers:
                outputs["frames"] = graph.add_standardisation(states, self.width)
                outputs[f"layer{layer}/activity"] = graph("MatMul", pooling, graph("Relu", activations))
                outputs[f"layer{layer}/states"] = graph("MatMul", pooling, outputs["frames"])
        if tokens is not None:
            outputs |= self._add_decoder_step(states, mask, tokens)
        spectra_shape, frames_shape = ["B", "2T", self.config["num_mel_bins"]], ["B", 1, "T"]
        return graph, {"spectra": spectra_shape, "pooling": frames_shape, "mask": frames_shape, "stride": []}, outputs

    def _add_embedding(self) -> str:
        """Add both convolutions and the positions. With stride 2, the second reads no padding after a window's end."""
        graph = self.graph
        states = self._add_linear(self._add_splicing(graph.add_cast("spectra"), 1), "encoder.conv1", exact=True)
        states = graph.add_gelu(self._add_linear(self._add_splicing(graph.add_gelu(states), 2), "encoder.conv2"))
        positions = self._read_tensor("encoder.embed_positions.weight")
        return graph("Add", states, graph("Slice", positions, [0], graph("Shape", "pooling", start=2), [0]))

    def _add_splicing(self, frames: str, stride: int) -> str:
        """Add every `stride`-th of `frames` between its two neighbours, so that a convolution is a product."""
        padded = self.graph("Pad", frames, [0, 1, 0, 0, 2, 0])
        shifted = [self.graph("Slice", padded, [offset], [offset - 3], [1], [stride]) for offset in range(3)]
        return self.graph("Concat", *shifted, axis=2)

    def _add_subsampling(self, frames: str, axis: int) -> str:
        return self.graph("Slice", frames, [0], [2**31], [axis], "stride")

    def _add_self_attention(self, query_states: str, key_value_states: str, mask: str, prefix: str) -> str:
        graph, heads = self.graph, self.config["encoder_attention_heads"]
        queries = self._add_linear(query_states, f"{prefix}.q_proj")
        keys, values = (self._add_linear(key_value_states, f"{prefix}.{kind}_proj") for kind in "kv")
        if mask:  # the operator takes a row for each query
            shape = graph("Concat", graph("Shape", queries, start=1, end=2), [1], axis=0)
            mask = graph("Expand", graph("Unsqueeze", mask, [1]), shape)
        context = graph("MultiHeadAttention", queries, keys, values, "", "", mask, num_heads=heads)
        return self._add_linear(context, f"{prefix}.out_proj")

    def _add_feed_forward(self, states: str, prefix: str) -> tuple[str, str]:
        """Add the feed-forward block of layer `prefix`, and return the new states and the hidden activations."""
        normalised = self._add_layer_norm(states, f"{prefix}.final_layer_norm")
        activations = self.graph.add_gelu(self._add_linear(normalised, f"{prefix}.fc1"))
        output = self.graph.add_framewise_linear(activations, *self._read_parameters(f"{prefix}.fc2"))
        return self.graph("Add", states, output), activations

    def _add_decoder_step(self, states: str, mask: str, tokens: Sequence[int]) -> dict[str, str]:
        """Add the first decoder step, and return its last cross-attention outputs, its state and `tokens`' logits."""
        graph, contexts = self.graph, []
        encoded = self._add_layer_norm(states, "encoder.layer_norm")
        embeddings = self._read_tensor("decoder.embed_tokens.weight", [self.config["decoder_start_token_id"], *tokens])
        state = graph("Add", embeddings[:1], self._read_tensor("decoder.embed_positions.weight", [0]))
        for index in range(self.config["decoder_layers"]):
            prefix = f"decoder.layers.{index}"
            normalised = self._add_layer_norm(state, f"{prefix}.self_attn_layer_norm")
            value = self._add_linear(normalised, f"{prefix}.self_attn.v_proj")  # the only token attends to itself
            state = graph("Add", state, self._add_linear(value, f"{prefix}.self_attn.out_proj"))
            contexts.append(self._add_cross_attention(state, encoded, mask, f"{prefix}.encoder_attn"))
            state = graph("Add", state, self._add_linear(contexts[-1], f"{prefix}.encoder_attn.out_proj"))
            state, _ = self._add_feed_forward(state, prefix)
        attended = [graph.add_standardisation(each, self.width) for each in contexts[-_CROSS_ATTENTION_OUTPUT_COUNT:]]
        outputs = {
            "attended": graph("Concat", *attended, axis=1),
            "decoder": graph.add_standardisation(state, self.width),
        }
        if tokens:
            outputs["logits"] = graph("MatMul", self._add_layer_norm(state, "decoder.layer_norm"), embeddings[1:].T)
        return outputs

    def _add_cross_attention(self, state: str, encoded: str, mask: str, prefix: str) -> str:
        """Attend to `encoded` without forming keys or values, as q.(K x) = (K'q).x and sum a V x = V sum a x."""
        graph, heads = self.graph, self.config["decoder_attention_heads"]
        keys, values = (self._read_tensor(f"{prefix}.{x}_proj.weight").reshape(heads, -1, self.width) for x in "kv")
        queries = self._add_linear(self._add_layer_norm(state, f"{prefix}_layer_norm"), f"{prefix}.q_proj")
        queries = graph("MatMul", self._add_transpose(graph("Reshape", queries, [0, heads, -1])), keys)  # (H, B, d)
        scores = graph("FusedMatMul", self._add_transpose(queries), encoded, transB=1, alpha=keys.shape[1] ** -0.5)
        attention = graph("Softmax", graph("Add", scores, mask) if mask else scores)  # (B, H, T)
        context = graph("FusedMatMul", self._add_transpose(graph("MatMul", attention, encoded)), values, transB=1)
        context = graph("Reshape", self._add_transpose(context), [0, -1])
        return graph("Add", context, self._read_tensor(f"{prefix}.v_proj.bias"))

    def _add_transpose(self, inputs: str) -> str:
        """Add an exchange of the batch and head axes of `inputs`."""
        return self.graph("Transpose", inputs, perm=[1, 0, 2])

    def _add_linear(self, inputs: str, prefix: str, exact: bool = False) -> str:
        """Add the layer `prefix` on `inputs`, and return its output name. If `exact`, it is not quantised."""
        weights = self._read_tensor(f"{prefix}.weight")
        weights = weights if weights.ndim == 2 else weights.swapaxes(1, 2).reshape(len(weights), -1)
        bias = np.zeros(len(weights), np.float32) if prefix.endswith("k_proj") else self._read_tensor(f"{prefix}.bias")
        return self.graph.add_linear(inputs, weights, bias, exact)

    def _add_layer_norm(self, inputs: str, prefix: str) -> str:
        return self.graph("LayerNormalization", inputs, *self._read_parameters(prefix))

    def _read_parameters(self, prefix: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and bias of the layer `prefix`."""
        return self._read_tensor(f"{prefix}.weight"), self._read_tensor(f"{prefix}.bias")

    def _read_tensor(self, name: str, rows: Sequence[int] = ()) -> np.ndarray:
        """Return tensor `name`, or only its `rows`, in float32."""
        path, key = self.tensors[name]
        if not rows:
            return self.files[path].get_tensor(key).astype(np.float32, copy=False)
        with safe_open(path, "numpy") as mapped:  # pread uses less memory, but reads the whole tensor for each slice
            return np.vstack([mapped.get_slice(key)[row : row + 1] for row in rows]).astype(np.float32)
