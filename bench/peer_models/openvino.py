"""GPT-2 as a stateful OpenVINO graph, in the patterns that its CPU plug-in fuses."""

from pathlib import Path

import numpy as np
import openvino
from openvino import Node, PartialShape, Type
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from bench.peer_models import Source, round_to_int8


class OpenvinoGraph:
    def __init__(self, source: Source, dtype: str) -> None:
        self.source, self.dtype = source, dtype
        self.ids = ops.parameter([-1, -1], np.int64, name="ids")
        self.beams = ops.parameter([-1], np.int32, name="beam_idx")
        self.stores: list[Node] = []

    def linear(self, x: Node, name: str) -> Node:
        matrix, bias = self.source.linear(name)
        if self.dtype == "int8" or (self.dtype == "int8-body" and name != "lm_head"):
            values, scales = round_to_int8(matrix)
            unsigned = ops.convert(ops.constant(values.view(np.uint8) ^ 128), np.float32)
            zero = ops.convert(ops.constant(np.full(scales.shape, 128, np.uint8)), np.float32)
            matrix = ops.multiply(ops.subtract(unsigned, zero), scales)
        product = ops.matmul(x, matrix, False, True)
        return product if bias is None else ops.add(product, bias[None, None])

    def norm(self, x: Node, name: str) -> Node:
        scale, shift = (self.source.weights[f"{name}.{part}"] for part in ("weight", "bias"))
        normed = ops.mvn(x, np.array([-1]), True, self.source.config.eps, "inside_sqrt")
        return ops.add(ops.multiply(normed, scale[None, None]), shift[None, None])

    def cached(self, new: Node) -> Node:
        """Appends to a state that starts empty, and returns all of it."""
        heads, width = self.source.config.n_heads, self.source.config.head_dim
        info = VariableInfo()
        info.data_shape, info.data_type = PartialShape([-1, heads, -1, width]), Type.f32
        info.variable_id = f"cache{len(self.stores)}"
        state = Variable(info)
        rows = ops.gather(ops.shape_of(self.ids), np.array([0]), 0)
        empty = ops.broadcast(np.float32(0), ops.concat([rows, np.array([heads, 0, width])], 0))
        whole = ops.concat([ops.gather(ops.read_value(empty, state), self.beams, 0), new], 2)
        self.stores.append(ops.assign(whole, state))
        return whole

    def attention(self, qkv: Node) -> Node:
        config, swap = self.source.config, np.array([0, 2, 1, 3])
        by_head = np.array([0, 0, config.n_heads, config.head_dim])
        q, k, v = (
            ops.transpose(ops.reshape(part, by_head, True), swap)
            for part in ops.split(qkv, 2, 3).outputs()
        )
        # The fused operator counts queries from the end of the cache.
        mixed = ops.scaled_dot_product_attention(q, self.cached(k), self.cached(v), causal=True)
        return ops.reshape(ops.transpose(mixed, swap), np.array([0, 0, config.emb_dim]), True)

    def model(self) -> openvino.Model:
        weights = self.source.weights
        positions = ops.parameter([-1], np.int64, name="positions")
        wanted = ops.parameter([-1], np.int64, name="wanted")
        stream = ops.add(
            ops.gather(weights["wte.weight"], self.ids, 0),
            ops.gather(weights["wpe.weight"][None], positions, 1),
        )
        blocks = [f"h.{layer}" for layer in range(self.source.config.n_layers)]
        for block in blocks:
            x = self.attention(
                self.linear(self.norm(stream, f"{block}.ln_1"), f"{block}.attn.c_attn")
            )
            if block == blocks[-1]:  # Other tokens have given their keys and values.
                x, stream = (ops.gather(y, wanted, 1) for y in (x, stream))
            stream = ops.add(stream, self.linear(x, f"{block}.attn.c_proj"))
            x = self.linear(self.norm(stream, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            stream = ops.add(stream, self.linear(ops.gelu(x, "tanh"), f"{block}.mlp.c_proj"))
        logits = self.linear(self.norm(stream, "ln_f"), "lm_head")
        inputs = [self.ids, positions, wanted, self.beams]
        return openvino.Model([ops.result(logits)], self.stores, inputs, "gpt2")


def write(source: Source, folder: Path) -> None:
    for dtype in ("float32", "float16", "int8-body", "int8"):
        model, halved = OpenvinoGraph(source, dtype).model(), dtype in ("float16", "int8-body")
        openvino.save_model(model, folder / f"{dtype}.xml", compress_to_fp16=halved)
