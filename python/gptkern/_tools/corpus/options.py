"""The options that decide a corpus job's rows. Its manifest stores them."""

from typing import Annotated, TypedDict

from gptkern._base.options import Option
from gptkern._inference.options import Stride


class _Selection(TypedDict, total=False):
    field: Annotated[str, Option("text", "The field that holds the text.", metavar="NAME")]
    id_field: Annotated[str, Option("id", "The field to copy as the row's id.", metavar="NAME")]
    max_tokens: Annotated[
        int | None, Option(None, "Score only a text's first N tokens.", minimum=1, metavar="N")
    ]


class CorpusOptions(_Selection, Stride, total=False):
    part_bytes: Annotated[
        int,
        Option(
            2**18,
            "The input for one part: the most work that an interruption can lose.",
            minimum=1,
            maximum=2**28,
            metavar="N",
        ),
    ]
