"""How a format stores the tensors that `tensor_shapes` lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Stored = Mapping[str, NDArray[Any]]

# The second head of GPT2DoubleHeadsModel.
_CHOICE_HEAD = ("multiple_choice_head.summary.weight", "multiple_choice_head.summary.bias")


@dataclass(frozen=True)
class Layout:
    """The defaults are Hugging Face's.

    Attributes:
        stated: The fields of Config that the format or its settings fix. Shapes give the rest.
        stored_as: The names under which a tensor is stored: several, if split by output column.
        transposed: Whether block matrices are (out, in).
        unused: The endings of the names of tensors that no logit depends on, such as masks.
        guess: A note to give if the stated activation is kept, since the file does not say it.
    """

    stated: Mapping[str, Any] = field(default_factory=dict)
    stored_as: Callable[[str], list[str]] = lambda name: [name]
    transposed: bool = False
    unused: tuple[str, ...] = (".attn.bias", ".attn.masked_bias", *_CHOICE_HEAD)
    guess: str | None = None
