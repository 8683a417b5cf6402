"""Sessions, beside transformers' own cache."""

import copy
from typing import Any

from bench.wide import MEGABYTES, TINY, Call, Case, rows

PROMPT, KEEP, LATE_TOKENS = 16, 512, 500


def _step(case: Case, ids: list[list[int]], cache: Any = None) -> Any:
    import torch

    with torch.inference_mode():
        return case.model(torch.tensor(ids), past_key_values=cache, logits_to_keep=1)


@rows("a loop of {} feeds", 1, 16, against="transformers")
def feed_loop(case: Case, steps: int) -> Call:
    prompt, model = case.ids(PROMPT), case.model

    def ours() -> Any:
        session = model.session()
        logits = session.feed(prompt)
        for _ in range(steps):
            logits = session.feed(logits.argmax())
        return logits

    def theirs() -> Any:
        last = _step(case, [prompt])
        for _ in range(steps):
            last = _step(case, [[int(last.logits.argmax())]], last.past_key_values)
        return last.logits

    return ours if case.ours else theirs


@rows("feed {} sessions a token, and rewind", 1, 16, against="transformers")
def feed_many(case: Case, count: int) -> Call:
    prompts, ids = ([case.ids(length) for _ in range(count)] for length in (PROMPT, 1))
    if not case.ours:
        cache = _step(case, prompts).past_key_values
        return lambda: (_step(case, ids, cache).logits, cache.crop(-1))[0]
    sessions = [case.model.session() for _ in prompts]
    case.model.feed(sessions, prompts)
    return lambda: (case.model.feed(sessions, ids), [each.rewind(1) for each in sessions])[0]


@rows("fork after {} tokens, and feed one", 4, 500, against="transformers")
def fork(case: Case, tokens: int) -> Call:
    prompt, ids = case.ids(tokens), case.ids(1)
    if case.ours:
        root = case.model.session(prompt)
        return lambda: root.fork().feed(ids)
    cache = _step(case, [prompt]).past_key_values
    return lambda: _step(case, [ids], copy.deepcopy(cache)).logits


@rows("100 forks after 900 tokens, each fed one: memory", against=600, measure=MEGABYTES)
def forks_memory(case: Case, _: None) -> Call:
    root, ids = case.model.session(case.ids(900)), case.ids(100)
    forks = [root.fork() for _ in ids]
    return lambda: len(case.model.feed(forks, [[id_] for id_ in ids]))


@rows("tiny model: 500 tokens past the context", against="500 up to its end", lead=0.7)
def past_the_context(case: Case, _: None) -> Call:
    case = case.on(TINY)
    length = TINY.context_length - (0 if case.ours else LATE_TOKENS)
    root = case.model.session(case.ids(length), keep=KEEP)
    return lambda: root.fork().generate(LATE_TOKENS, stop_at_eos=False)
