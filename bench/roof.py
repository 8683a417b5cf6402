"""The roof of a job: the time in which this machine could do it at best.

A job is a list of passes over the weights. A pass takes the longer of its bytes at
the memory's bandwidth and its arithmetic at the processor's peak.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gptkern import Config

WEIGHT_BYTES = {"float32": 4, "int16": 2, "bfloat16": 2, "int8": 1}
CACHE_BYTES = {"float32": 4, "int16": 2, "bfloat16": 2, "int8": 2}
ATTENTION_TYPE = {"float32": "float32", "int16": "int16", "bfloat16": "int16", "int8": "int16"}
# Some processors cannot hold the probe's peak in any real matmul, so the float32 peak is at most
# this multiple of the best library's rate.
LIBRARY_HEADROOM = 1.3


@dataclass(frozen=True)
class Pass:
    weights: float = 0  # values read, in the model's type
    cached: float = 0  # keys and values read, in the cache's type
    matmul_flops: float = 0
    attention_flops: float = 0  # at the peak of ATTENTION_TYPE


@dataclass(frozen=True)
class Limits:
    bandwidth: float  # bytes a second
    peaks: dict[str, float]  # operations a second, for the types that have instructions

    def capped(self, library_rate: float) -> "Limits":
        peak = min(self.peaks["float32"], LIBRARY_HEADROOM * library_rate)
        return Limits(self.bandwidth, self.peaks | {"float32": peak})

    def peak(self, dtype: str) -> float:
        return self.peaks.get(dtype, self.peaks["float32"])

    def memory_seconds(self, work: Pass, dtype: str) -> float:
        size = work.weights * WEIGHT_BYTES[dtype] + work.cached * CACHE_BYTES[dtype]
        return size / self.bandwidth

    def arithmetic_seconds(self, work: Pass, dtype: str) -> float:
        attention = work.attention_flops / self.peak(ATTENTION_TYPE[dtype])
        return work.matmul_flops / self.peak(dtype) + attention

    def seconds(self, passes: Iterable[Pass], dtype: str) -> float:
        return sum(
            max(self.memory_seconds(work, dtype), self.arithmetic_seconds(work, dtype))
            for work in passes
        )


def forward(config: Config, lengths: Sequence[int], *, past: int = 0, every_row: bool) -> Pass:
    """One pass over rows of these lengths, each after `past` cached positions.

    Unless `every_row` needs logits, only a row's last token runs the head and all of the last
    block; its other tokens stop at that block's keys and values.
    """
    width = config.emb_dim
    block = 4 * width**2 + 2 * width * config.feed_forward_dim
    weights = config.n_layers * block + config.vocab_size * width
    up_to_last_keys = (config.n_layers - 1) * block + 2 * width**2
    tokens = sum(lengths)
    finished = tokens if every_row else len(lengths)
    pairs = sum(length * past + length * (length + 1) // 2 for length in lengths)
    return Pass(
        weights=weights,
        cached=2 * config.n_layers * width * past * len(lengths),
        matmul_flops=2 * (finished * weights + (tokens - finished) * up_to_last_keys),
        attention_flops=4 * config.n_layers * width * pairs,
    )


def generation(config: Config, rows: int, prompt: int, new_tokens: int) -> list[Pass]:
    """Reading the prompts gives the first new token, and each further step one more."""
    return [forward(config, [prompt] * rows, every_row=False)] + [
        forward(config, [1] * rows, past=past, every_row=False)
        for past in range(prompt, prompt + new_tokens - 1)
    ]
