"""GPT-2 as a graph of ONNX Runtime's fused operators, which a plain export does not reach."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.peer_models import Source, round_to_int8
from bench.runtimes import PEERS

FUSED = "com.microsoft"
# Larger blocks are faster; these are the largest with which each type can still be a rival.
BLOCKS = {"int8-blocks": 64, "int8-body": 128}
INT8_ARITHMETIC = 4  # MatMulNBits's accuracy level at which activations are quantised too


class OnnxGraph:
    def __init__(self, source: Source, dtype: str) -> None:
        self.source, self.dtype = source, dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *inputs: Any, outputs: tuple[str, ...] = (), **more: Any) -> str:
        """Adds a node and returns its first output; an input of None is left unconnected."""
        names = [self.constant(x) if isinstance(x, np.ndarray) else x or "" for x in inputs]
        outputs = outputs or (f"value{len(self.nodes)}",)
        self.nodes.append(helper.make_node(operator, names, outputs, **more))
        return outputs[0]

    def linear(self, x: str, name: str) -> str:
        matrix, bias = self.source.linear(name)
        if self.dtype == "int8":
            values, scales = round_to_int8(matrix)
            operands = values.T, scales.ravel(), None, bias
            return self.node("DynamicQuantizeMatMul", x, *operands, domain=FUSED)
        if self.dtype in BLOCKS and (self.dtype, name) != ("int8-body", "lm_head"):
            (columns, depth), block = matrix.shape, BLOCKS[self.dtype]
            values, scales = round_to_int8(matrix.reshape(columns, -1, block))
            operands = values.view(np.uint8) ^ 128, scales[..., 0], None, None, bias
            layout = {"K": depth, "N": columns, "bits": 8, "block_size": block}
            return self.node(
                "MatMulNBits", x, *operands, domain=FUSED, accuracy_level=INT8_ARITHMETIC, **layout
            )
        product = self.node("MatMul", x, matrix.T)
        return product if bias is None else self.node("Add", product, bias)

    def add_norm(self, x: str, stream: str, name: str) -> tuple[str, str]:
        """Returns the norm of the sum, and the sum."""
        scale, shift = (self.source.weights[f"{name}.{part}"] for part in ("weight", "bias"))
        outputs = f"{name}.normed", "", "", f"{name}.sum"
        more = {"outputs": outputs, "domain": FUSED, "epsilon": self.source.config.eps}
        return self.node("SkipLayerNormalization", x, stream, scale, shift, **more), outputs[-1]

    def attention(self, qkv: str, layer: int) -> str:
        heads = self.source.config.n_heads
        return self.node(
            "GroupQueryAttention",
            *(qkv, None, None, f"past.{layer}.keys", f"past.{layer}.values"),
            *("last_positions", "length"),
            outputs=(f"mixed.{layer}", f"present.{layer}.keys", f"present.{layer}.values"),
            domain=FUSED,
            num_heads=heads,
            kv_num_heads=heads,
        )

    def model(self) -> onnx.ModelProto:
        config, weights = self.source.config, self.source.weights
        x = self.node("Gather", weights["wte.weight"], "ids")
        stream = self.node("Gather", weights["wpe.weight"], "positions")
        for layer in range(config.n_layers):
            x, stream = self.add_norm(x, stream, f"h.{layer}.ln_1")
            x = self.attention(self.linear(x, f"h.{layer}.attn.c_attn"), layer)
            if layer == config.n_layers - 1:  # Other tokens have given their keys and values.
                x, stream = (self.node("Gather", y, "wanted", axis=1) for y in (x, stream))
            x = self.linear(x, f"h.{layer}.attn.c_proj")
            x, stream = self.add_norm(x, stream, f"h.{layer}.ln_2")
            x = self.node("FastGelu", self.linear(x, f"h.{layer}.mlp.c_fc"), domain=FUSED)
            x = self.linear(x, f"h.{layer}.mlp.c_proj")
        self.linear(self.add_norm(x, stream, "ln_f")[0], "lm_head")
        self.nodes[-1].output[0] = "logits"

        tensor = helper.make_tensor_value_info
        inputs = [
            tensor("ids", TensorProto.INT64, ["rows", "tokens"]),
            tensor("positions", TensorProto.INT64, ["tokens"]),
            tensor("wanted", TensorProto.INT64, ["outputs"]),
            tensor("last_positions", TensorProto.INT32, ["rows"]),
            tensor("length", TensorProto.INT32, []),
        ]
        outputs = [tensor("logits", TensorProto.FLOAT, ["rows", "outputs", config.vocab_size])]
        cache = ["rows", config.n_heads, "room", config.head_dim]
        for name in (f"{n}.{part}" for n in range(config.n_layers) for part in ("keys", "values")):
            inputs.append(tensor(f"past.{name}", TensorProto.FLOAT, cache))
            outputs.append(tensor(f"present.{name}", TensorProto.FLOAT, cache))
        graph = helper.make_graph(self.nodes, "gpt2", inputs, outputs, self.constants)
        operators = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        return helper.make_model(graph, opset_imports=operators, ir_version=10)


def write(source: Source, folder: Path) -> None:
    for dtype in PEERS["onnxruntime"].dtypes:
        onnx.save(OnnxGraph(source, dtype).model(), folder / f"{dtype}.onnx")
