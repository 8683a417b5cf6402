"""Sessions, decoding options and hooks, in float32. Each ratio is the median over paired rounds."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from bench import options, targets
from bench.harness import TRANSFORMERS, Harness, subcommand
from bench.memory import private_bytes
from bench.runtimes.gptkern import Gptkern
from bench.tables import RATIO, SHARE, Figure, Row
from bench.timing import seconds_of
from bench.worker import Worker

PROMPT, LONG_PROMPT, STEPS = 16, 900, 64
PATCHED_PROMPT, BEAMS, SAMPLES, FORKS = 15, 4, 8, 100
PENALTIES = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3}
KEEP, LATE_TOKENS = 512, 500

# Takes the ids of a round's own text, and returns seconds.
Timer = Callable[[list[int]], float]


def _timed(
    runtime: Any, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> float:
    return seconds_of(lambda: getattr(runtime, method)(*arguments, **keywords))


def _seconds(worker: Worker, method: str, *arguments: Any, **keywords: Any) -> float:
    return worker.call(_timed, method, arguments, keywords)


def _paired(harness: Harness, first: Timer, second: Timer) -> tuple[float, float, float]:
    """Each one's median time, and that of second over first."""

    def text(number: int) -> list[int]:
        at = len(harness.ids) * max(number - 1, 0) // harness.rounds
        return harness.ids[at:] + harness.ids[:at]

    found = harness.take_turns({1: lambda n: first(text(n)), 2: lambda n: second(text(n))})
    return found.median(1), found.median(2), found.ratio(2, 1)


def _row(measure: str, seconds: float, other: float | None, result: Figure | None) -> Row:
    against = None if other is None else Figure(other, "{:.2f}")
    return {
        "Measure": measure,
        "Seconds": Figure(seconds, "{:.2f}"),
        "Against": against,
        "Result": result,
    }


def _feed_loop(worker: Worker, ids: list[int]) -> float:
    return _seconds(worker, "feed_loop", ids[:PROMPT], STEPS)


def _beams(worker: Worker, ids: list[int]) -> float:
    return _seconds(worker, "search_beams", ids[:PROMPT], STEPS, BEAMS)


def _patching(worker: Worker, ids: list[int]) -> float:
    return _seconds(worker, "patch_each_head", ids[:PATCHED_PROMPT], ids[-PATCHED_PROMPT:])


def _against_transformers(harness: Harness, ours: Worker) -> list[Row]:
    rows = []
    wanted = harness.wants("transformers")
    for measure, timer, target in [
        (f"A Python loop of {STEPS} feeds", _feed_loop, targets.FEED_LOOP),
        (f"{BEAMS} beams, {STEPS} tokens", _beams, targets.BEAMS),
        (f"Patching each head of {PATCHED_PROMPT} tokens", _patching, targets.PATCHING),
    ]:
        if wanted:
            theirs = harness.worker("transformers:float32")
            own, other, lead = _paired(harness, partial(timer, ours), partial(timer, theirs))
            rows.append(
                _row(f"{measure}: lead over transformers", own, other, Figure(lead, RATIO, target))
            )
        else:
            rows.append(_row(measure, timer(ours, harness.ids), None, None))
    return rows


def _continuing(runtime: Gptkern, prompt: list[int]) -> float:
    session = runtime.model.session(prompt, keep=KEEP)
    return seconds_of(lambda: session.generate(LATE_TOKENS, stop_at_eos=False))


def _against_plain_generation(harness: Harness, ours: Worker) -> list[Row]:
    def generating(length: int, count: int, **keywords: Any) -> Timer:
        return lambda ids: _seconds(ours, "generate", [ids[:length]], count, **keywords)

    def continuing(length: int) -> Timer:
        return lambda ids: ours.call(_continuing, ids[:length])

    context = harness.config.context_length
    own, plain, share = _paired(
        harness, generating(PROMPT, 128, **PENALTIES), generating(PROMPT, 128)
    )
    rows = [
        _row(
            "A penalty and a ban: share of greedy's speed",
            own,
            plain,
            Figure(share, SHARE, targets.PENALTIES),
        )
    ]
    sampling = partial(generating, LONG_PROMPT, 2, temperature=1.0, seed=0)
    one, many, cost = _paired(harness, sampling(), sampling(n=SAMPLES))
    rows.append(
        _row(
            f"{SAMPLES} samples after {LONG_PROMPT} tokens: time over one's",
            many,
            one,
            Figure(cost, RATIO, at_most=targets.SAMPLES_TIME),
        )
    )
    past, within, share = _paired(harness, continuing(context), continuing(context - LATE_TOKENS))
    rows.append(
        _row(
            f"{LATE_TOKENS} tokens past the context: share of the speed up to it",
            past,
            within,
            Figure(share, SHARE, targets.PAST_THE_CONTEXT),
        )
    )
    return rows


def _forking(runtime: Gptkern, ids: list[int]) -> tuple[float, float]:
    root = runtime.model.session(ids[:LONG_PROMPT])
    before, forks = private_bytes(), [root.fork() for _ in range(FORKS)]
    seconds = seconds_of(
        lambda: [fork.feed(id_).argmax() for fork, id_ in zip(forks, ids, strict=False)]
    )
    return seconds, (private_bytes() - before) / 1e6


@subcommand(TRANSFORMERS, options.rounds(), options.model, options.text)
def sessions(harness: Harness) -> None:
    """Sessions, beams, hooks and decoding options, in float32."""
    ours = harness.worker("gptkern:float32")
    rows = _against_transformers(harness, ours) + _against_plain_generation(harness, ours)
    if sys.platform == "linux":
        seconds, megabytes = ours.call(_forking, harness.ids)
        growth = Figure(megabytes, at_most=targets.FORKS_MEGABYTES)
        rows.append(
            _row(
                f"{FORKS} forks after {LONG_PROMPT} tokens, each fed one: more MB",
                seconds,
                None,
                growth,
            )
        )
    harness.report.table("Sessions, decoding options and hooks, in float32", rows)
