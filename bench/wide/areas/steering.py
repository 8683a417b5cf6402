"""A function between the logits and each token, and threads that share a model."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

from bench.wide import OWN_SECONDS, Call, Case, rows

PASS = 512  # two such texts do not fit one pass


@rows(
    "an idle process, {} tokens at temperature {}", (32, 0), (32, 1), against="no drafts", lead=0.75
)
def idle_process(case: Case, size: tuple[int, int]) -> Call:
    process = (lambda _, logits: logits) if case.ours else None
    options = {"temperature": size[1], "seed": 0, "stop_at_eos": False, "process": process}
    generate = partial(case.model.generate_ids, [case.ids(4)], size[0], **options)
    return mock.patch.dict(os.environ, GPTKERN_DRAFT="0")(lambda: generate())


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _during_a_score(case: Case, passes: int, request: Call) -> Call:
    texts = [case.ids(PASS) for _ in range(passes)]

    def measure() -> float:
        with ThreadPoolExecutor(1) as pool:
            scoring = pool.submit(case.model.score_ids, texts)
            time.sleep(0.02)  # into its first pass, so that this is about the longest wait
            seconds = _seconds(request)
            scoring.result()
        return seconds

    return measure


@rows(
    "{} new tokens during a long score",
    8,
    against="one pass, then those tokens",
    lead=0.8,
    measure=OWN_SECONDS,
)
def short_request(case: Case, tokens: int) -> Call:
    request = partial(case.model.generate_ids, [case.ids(4)], tokens, stop_at_eos=False)
    if case.ours:
        return _during_a_score(case, 4, request)
    one_pass = partial(case.model.score_ids, [case.ids(PASS)])
    return lambda: _seconds(one_pass) + _seconds(request)


@rows("session.ids during a score", against=0.001, measure=OWN_SECONDS)
def ids(case: Case, _: None) -> Call:
    session = case.model.session(case.ids(16))
    return _during_a_score(case, 1, lambda: session.ids)
