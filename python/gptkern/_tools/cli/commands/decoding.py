"""The flags that say how tokens are chosen, checked before a model is loaded."""

from functools import partial
from typing import Any

import click

from gptkern import Config
from gptkern._base.options import Wording
from gptkern._inference.generation.plan import checked_request
from gptkern._inference.options import Request
from gptkern._tools.cli.arguments import unescaped
from gptkern._tools.cli.flags import flags, usage_errors
from gptkern._tools.cli.output import print_note


def _unescape(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return list(map(unescaped, texts))


def _parse_biases(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[int, float]:
    biases: dict[int, float] = {}
    for pair in pairs:
        left, _equals, right = pair.partition("=")
        try:
            token, bias = int(left), float(right)
        except ValueError:
            raise click.UsageError(
                f"--logit-bias takes ID=NUMBER, such as 198=-2.5 or 198=-inf, not {pair[:80]!r}; "
                "`gptkern score --json TEXT` shows a text's ids"
            ) from None
        if token in biases:
            raise click.UsageError(f"--logit-bias has the id {token} twice")
        biases[token] = bias
    return biases


decoding_flags = partial(
    flags,
    Request,
    stop={
        "multiple": True,
        "callback": _unescape,
        "help": r"End before this text; \n is a newline. May repeat.",
    },
    logit_bias={
        "multiple": True,
        "callback": _parse_biases,
        "help": "Add to a token's logit; -inf bans it. May repeat.",
    },
)


def checked(**options: Any) -> dict[str, Any]:
    """The flags' values, which are the options of `GPT2.generate`."""
    check_fit(options, None)
    if options["temperature"] == 0 and options["seed"] is not None:
        print_note(
            "--seed has no effect without --temperature: the likeliest token is always taken"
        )
    return options


def check_fit(options: dict[str, Any], config: Config | None) -> None:
    """With a config, also against the bounds that only the model knows."""
    with usage_errors():
        checked_request(options, Wording(Request, flags=True), config)
