"""The options of every call and command that opens a checkpoint."""

from typing import Annotated, TypedDict

from gptkern._base import checks
from gptkern._base.options import Option
from gptkern._base.paths import Source
from gptkern._checkpoints.huggingface import ACTIVATIONS
from gptkern.tokenizer import Tokenizer


def _activation(name: str, value: object) -> str:
    spellings = {"gelu_tanh": "gelu_tanh", **ACTIVATIONS}
    return spellings[checks.choice(name, value, list(spellings))]


class Locating(TypedDict, total=False):
    revision: Annotated[str | None, Option(None, "A hub branch, tag or commit.", metavar="NAME")]
    subfolder: Annotated[
        Source | None,
        Option(None, "The folder inside the source that has the model.", metavar="PATH"),
    ]


class Architecture(TypedDict, total=False):
    """What the tensors' shapes cannot show."""

    n_heads: Annotated[
        int | None,
        Option(
            None, "The number of attention heads, for a file that does not store it.", minimum=1
        ),
    ]
    activation: Annotated[
        str | None,
        Option(
            None,
            "gelu or gelu_tanh, for a file that does not store which it has.",
            check=_activation,
            metavar="NAME",
        ),
    ]


class Tokenizing(TypedDict, total=False):
    tokenizer: Annotated[
        Source | Tokenizer | None,
        Option(None, "Another tokenizer, or its hub name, folder or file.", metavar="SOURCE"),
    ]


class Reading(Locating, Architecture, total=False):
    """All that decides the weights."""

    filename: Annotated[
        Source | None,
        Option(None, "The file inside the source that has the weights.", metavar="PATH"),
    ]
    adapter: Annotated[
        Source | None, Option(None, "A PEFT LoRA folder or hub name to merge.", metavar="SOURCE")
    ]


class Loading(Reading, Tokenizing):
    pass
