"""Sessions, decoding options and hooks, in float32. Each ratio is the median over paired rounds."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench import targets
from bench.report import RATIO, SHARE, Figure, Row
from bench.runtimes import PEERS
from bench.runtimes.gptkern import Gptkern
from bench.session import Session
from bench.timing import seconds_of
from bench.worker import Worker

PROMPT, LONG_PROMPT, STEPS = 16, 900, 64
PATCHED_PROMPT, BEAMS, SAMPLES, FORKS = 15, 4, 8, 100
PENALTIES = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3}
KEEP, LATE_TOKENS = 512, 500

# Takes the ids of a round's own text, and returns seconds.
Timer = Callable[[list[int]], float]


def _timed(runtime: Any, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> float:
    return seconds_of(lambda: getattr(runtime, method)(*arguments, **options))


def _seconds(worker: Worker, method: str, *arguments: Any, **options: Any) -> float:
    return worker.call(_timed, method, arguments, options)


def _paired(session: Session, first: Timer, second: Timer) -> tuple[float, float, float]:
    """Each one's median time, and that of second over first. An untimed round warms both up."""
    starts = [len(session.ids) * n // session.rounds for n in range(session.rounds)]
    texts = [session.ids[at:] + session.ids[:at] for at in [0, *starts]]
    pairs = [(first(ids), second(ids)) for ids in texts][1:]
    firsts, seconds = zip(*pairs, strict=True)
    return median(firsts), median(seconds), median(b / a for a, b in pairs)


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


def _against_transformers(session: Session, ours: Worker) -> list[Row]:
    rows = []
    wanted = session.wants("transformers", *PEERS["transformers"].modules)
    for measure, timer, target in [
        (f"A Python loop of {STEPS} feeds", _feed_loop, targets.FEED_LOOP),
        (f"{BEAMS} beams, {STEPS} tokens", _beams, targets.BEAMS),
        (f"Patching each head of {PATCHED_PROMPT} tokens", _patching, targets.PATCHING),
    ]:
        if wanted:
            theirs = session.worker("transformers:float32")
            own, other, lead = _paired(session, partial(timer, ours), partial(timer, theirs))
            rows.append(
                _row(f"{measure}: lead over transformers", own, other, Figure(lead, RATIO, target))
            )
        else:
            rows.append(_row(measure, timer(ours, session.ids), None, None))
    return rows


def _continuing(runtime: Gptkern, prompt: list[int]) -> float:
    session = runtime.model.session(prompt, keep=KEEP)
    return seconds_of(lambda: session.generate(LATE_TOKENS, stop_at_eos=False))


def _against_plain_generation(session: Session, ours: Worker) -> list[Row]:
    def generating(length: int, count: int, **options: Any) -> Timer:
        return lambda ids: _seconds(ours, "generate", [ids[:length]], count, **options)

    def continuing(length: int) -> Timer:
        return lambda ids: ours.call(_continuing, ids[:length])

    context = session.config.context_length
    own, plain, share = _paired(
        session, generating(PROMPT, 128, **PENALTIES), generating(PROMPT, 128)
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
    one, many, cost = _paired(session, sampling(), sampling(n=SAMPLES))
    rows.append(
        _row(
            f"{SAMPLES} samples after {LONG_PROMPT} tokens: time over one's",
            many,
            one,
            Figure(cost, RATIO, at_most=targets.SAMPLES_TIME),
        )
    )
    past, within, share = _paired(session, continuing(context), continuing(context - LATE_TOKENS))
    rows.append(
        _row(
            f"{LATE_TOKENS} tokens past the context: share of the speed up to it",
            past,
            within,
            Figure(share, SHARE, targets.PAST_THE_CONTEXT),
        )
    )
    return rows


def _private_megabytes() -> float:
    return (
        int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )


def _forking(runtime: Gptkern, ids: list[int]) -> tuple[float, float]:
    root = runtime.model.session(ids[:LONG_PROMPT])
    before, forks = _private_megabytes(), [root.fork() for _ in range(FORKS)]
    seconds = seconds_of(
        lambda: [fork.feed(id_).argmax() for fork, id_ in zip(forks, ids, strict=False)]
    )
    return seconds, _private_megabytes() - before


def sessions(session: Session) -> None:
    ours = session.worker("gptkern:float32")
    rows = _against_transformers(session, ours) + _against_plain_generation(session, ours)
    if sys.platform == "linux":
        seconds, megabytes = ours.call(_forking, session.ids)
        growth = Figure(megabytes, at_most=targets.FORKS_MEGABYTES)
        rows.append(
            _row(
                f"{FORKS} forks after {LONG_PROMPT} tokens, each fed one: more MB",
                seconds,
                None,
                growth,
            )
        )
    session.report.table("Sessions, decoding options and hooks, in float32", rows)
