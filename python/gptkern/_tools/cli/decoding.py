"""The flags that say how tokens are chosen, checked before a model is loaded."""

from collections.abc import Callable
from typing import Any

import click

from gptkern import Config
from gptkern._inference.generation.request import Request, Wording, checked_request
from gptkern._tools.cli.options import unescaped, with_options
from gptkern._tools.cli.output import note


class _Flags(Wording):
    no_top_k = "leave it out"

    def name(self, option: str) -> str:
        return "--samples" if option == "n" else f"--{option.replace('_', '-')}"

    def given(self, option: str, value: object) -> str:
        return "--ignore-eos" if option == "stop_at_eos" else f"{self.name(option)} {value}"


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


_OPTIONS = (
    click.option("-n", "--max-new-tokens", default=50, help="The most tokens to generate."),
    click.option("--min-new-tokens", default=0, help="The fewest tokens before end-of-text."),
    click.option(
        "--stop",
        multiple=True,
        callback=_unescape,
        help=r"End before this text; \n is a newline. May repeat.",
    ),
    click.option("--ignore-eos", is_flag=True, help="Go on past the end-of-text token."),
    click.option(
        "--temperature",
        default=0.0,
        help="0 always takes the likeliest token; above 0, tokens are drawn at random.",
    ),
    click.option("--top-k", type=int, metavar="K", help="Sample from the K likeliest tokens."),
    click.option(
        "--top-p", type=float, metavar="P", help="Sample from the likeliest that sum to P."
    ),
    click.option(
        "--min-p",
        type=float,
        metavar="P",
        help="Sample from tokens at least P times as likely as the likeliest.",
    ),
    click.option("--seed", type=int, help="Makes sampling repeatable."),
    click.option(
        "--repetition-penalty", default=1.0, help="Above 1, discourages tokens that have come."
    ),
    click.option(
        "--no-repeat-ngram-size",
        default=0,
        help="No run of this many tokens comes twice; 0 allows all.",
    ),
    click.option(
        "--logit-bias",
        multiple=True,
        metavar="ID=NUMBER",
        callback=_parse_biases,
        help="Add to a token's logit; -inf bans it. May repeat.",
    ),
    click.option("--num-beams", default=1, help="Above 1, search for the likeliest text."),
    click.option("--length-penalty", default=1.0, help="The higher, the more long beams win."),
    click.option("--samples", "n", type=int, metavar="N", help="Give N samples, or N best beams."),
    click.option(
        "--keep",
        type=int,
        metavar="N",
        help="When the context is full, go on from its last N tokens, which is quicker.",
    ),
    click.option("--no-cache", is_flag=True, help="Run the whole window again at every step."),
)


def decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    return with_options(command, _OPTIONS)


def checked(ignore_eos: bool, no_cache: bool, **options: Any) -> dict[str, Any]:
    """The flags' values as the options of `GPT2.generate`."""
    options |= {"stop_at_eos": not ignore_eos, "use_cache": not no_cache}
    check_fit(options, None)
    if options["temperature"] == 0 and options["seed"] is not None:
        note("--seed has no effect without --temperature: the likeliest token is always taken")
    return options


def check_fit(options: dict[str, Any], config: Config | None) -> None:
    """With a config, also against the bounds that only the model knows."""
    try:
        checked_request(Request(**options), _Flags(), config)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
