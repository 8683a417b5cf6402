"""How a format stores the tensors that `tensor_shapes` lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Stored = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Layout:
    """The defaults are Hugging Face's.

    Attributes:
        stated: The fields of Config that the format or its settings fix. Shapes give the rest.
        stored_as: The names under which a tensor is stored: several, if split by output column.
        transposed: Whether block matrices are (out, in).
        masks: The endings of the names of attention masks, which are no weights.
    """

    stated: Mapping[str, Any] = field(default_factory=dict)
    stored_as: Callable[[str], list[str]] = lambda name: [name]
    transposed: bool = False
    masks: tuple[str, ...] = (".attn.bias", ".attn.masked_bias")
