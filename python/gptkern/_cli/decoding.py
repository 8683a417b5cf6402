"""The flags that say how tokens are chosen, checked before a model is loaded."""

import math
from collections.abc import Callable
from typing import Any

import click

from gptkern import Config
from gptkern._base import checks
from gptkern._cli import slips
from gptkern._cli.options import unescaped, with_options
from gptkern._generation.options import MAX_BEAMS, MAX_LENGTH_PENALTY, MAX_SAMPLES


def _require(check: Callable[..., object], flag: str, value: float | None, *bounds: float) -> None:
    try:
        if value is not None:
            check(flag, value, *bounds)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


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
        _require(checks.integer, "an id in --logit-bias", token)
        if bias != -math.inf:
            _require(checks.number, "a number in --logit-bias other than -inf", bias)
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
    _check_ranges(options)
    _check_beams(options)
    limits = {name: options[name] for name in ("top_k", "top_p", "min_p")}
    slips.check_sampling(options["temperature"], options["seed"], **limits)
    return options


def check_fit(options: dict[str, Any], config: Config) -> None:
    """The bounds that only the model knows."""
    _require(checks.integer, "--keep", options["keep"], 1, config.context_length)
    for token in options["logit_bias"]:
        _require(checks.integer, "an id in --logit-bias", token, 0, config.vocab_size - 1)


def _check_ranges(options: dict[str, Any]) -> None:
    def require(check: Callable[..., object], name: str, *bounds: float) -> None:
        _require(check, f"--{name.replace('_', '-')}", options[name], *bounds)

    require(checks.integer, "min_new_tokens", 0)
    require(checks.number, "min_p", 0, 1)
    require(checks.number, "repetition_penalty")
    if options["repetition_penalty"] <= 0:
        raise click.UsageError("--repetition-penalty must be above 0; 1 is no penalty")
    require(checks.integer, "no_repeat_ngram_size", 0)
    require(checks.integer, "num_beams", 1, MAX_BEAMS)
    require(checks.number, "length_penalty", -MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY)
    require(checks.integer, "keep", 1)
    _require(checks.integer, "--samples", options["n"], 1, MAX_SAMPLES)


def _check_beams(options: dict[str, Any]) -> None:
    num_beams, n, sampled = options["num_beams"], options["n"] or 1, options["temperature"] != 0
    if num_beams == 1 and options["length_penalty"] != 1:
        raise click.UsageError("--length-penalty ranks beams, so it needs --num-beams above 1")
    conflicts = {
        "--temperature": sampled,
        "--stop": options["stop"],
        "--ignore-eos": not options["stop_at_eos"],
    }
    for flag, given in conflicts.items():
        if given and num_beams > 1:
            raise click.UsageError(
                f"--num-beams cannot go with {flag}: beam search looks for the likeliest texts, "
                "which end at end-of-text or after -n tokens"
            )
    if n > num_beams and not sampled:
        raise click.UsageError(
            f"--samples {n} needs --temperature, such as 1, or --num-beams of at least {n}; "
            "otherwise all would be the same"
        )
