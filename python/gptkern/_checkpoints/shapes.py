"""The numbers that a config calls for: tensors, under Hugging Face's names, and attention scales.

Block matrices are (in, out).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from gptkern._base import checks
from gptkern._base.arrays import Shape
from gptkern.config import Config


def block_shapes(config: Config) -> dict[str, Shape]:
    """One block's tensors, without the "h.N." in front."""
    width, hidden = config.emb_dim, config.feed_forward_dim
    return {
        **_layer("ln_1", (width,), config.bias),
        **_layer("attn.c_attn", (width, 3 * width), config.qkv_bias),
        **_layer("attn.c_proj", (width, width), config.bias),
        **_layer("ln_2", (width,), config.bias),
        **_layer("mlp.c_fc", (width, hidden), config.bias),
        **_layer("mlp.c_proj", (hidden, width), config.bias),
    }


def outer_shapes(config: Config) -> dict[str, Shape]:
    """The embeddings, the final norm and the head."""
    width = config.emb_dim
    shapes = {
        "wte.weight": (config.vocab_size, width),
        "wpe.weight": (config.context_length, width),
        **_layer("ln_f", (width,), config.bias),
    }
    if config.n_classes is not None:
        shapes["score.weight"] = (config.n_classes, width)
        if config.head_bias:
            shapes["score.bias"] = (config.n_classes,)
    elif not config.tie_weights:
        shapes["lm_head.weight"] = (config.vocab_size, width)
    return shapes


def tensor_shapes(config: Config) -> Iterator[tuple[str, Shape]]:
    """Every tensor, lazily: a config read from a file may claim layers that it lacks."""
    yield from outer_shapes(config).items()
    block = block_shapes(config)
    for layer in range(config.n_layers):
        for name, shape in block.items():
            yield f"h.{layer}.{name}", shape


def names_matching(
    argument: str, patterns: str | Iterable[str], names: Sequence[str], config: Config
) -> tuple[str, ...]:
    """In the order of `names`. Each pattern must match at least one."""
    chosen: set[str] = set()
    for pattern in checks.texts(argument, patterns):
        if not (matches := [name for name in names if fnmatchcase(name, pattern)]):
            last = f"h.{config.n_layers - 1}.*"
            raise ValueError(
                f"{argument}: {pattern!r} matches no weight; this model's names are like "
                f"{names[0]!r} and {names[-1]!r}, and its last block is {last!r}"
            )
        chosen.update(matches)
    return tuple(name for name in names if name in chosen)


def attention_scales(config: Config) -> list[float]:
    """What each layer multiplies its attention scores by."""
    scale = 1 / math.sqrt(config.head_dim) if config.scale_attention else 1.0
    layers = range(1, config.n_layers + 1)
    return [scale / layer if config.scale_attention_by_layer else scale for layer in layers]


def _layer(name: str, shape: Shape, bias: bool) -> dict[str, Shape]:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[-1:]} if bias else {})
