"""Sessions: feeding, forking and going on past the context."""

from bench.wide import MEGABYTES, Call, Case, rows

LONG_PROMPT = 900


@rows("100 forks after 900 tokens, each fed one: memory", against=600, measure=MEGABYTES)
def forks_memory(case: Case, _: None) -> Call:
    root, ids = case.model.session(case.ids(LONG_PROMPT)), case.ids(100)
    return lambda: [(fork := root.fork(), fork.feed(id_).argmax()) for id_ in ids]
