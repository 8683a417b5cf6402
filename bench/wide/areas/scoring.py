"""Logits, scores, and the calls that studies make.

transformers is timed only on the tokens' log-probabilities, without finding words or correcting.
"""

from functools import partial

from bench.wide import Call, Case, rows


def _their_scores(case: Case, texts: list[str]) -> Call:
    start, encode = case.model.config.bos_token_id, case.tokenizer.encode
    return lambda: case.runtime.score([[start, *encode(text)] for text in texts])


def _blanks(case: Case, count: int) -> list[tuple[str, str]]:
    return [tuple(text[:-1].rsplit(" ", 1)) for text in case.sentences(count)]


@rows("logits of {} tokens", 4, 128, against="transformers")
def logits(case: Case, tokens: int) -> Call:
    return partial(case.runtime.logits, case.ids(tokens))


@rows("score {} x {} tokens", (1, 4), (1, 256), (24, 10), against="transformers")
def score(case: Case, size: tuple[int, int]) -> Call:
    texts = [case.text(size[1]) for _ in range(size[0])]
    if case.ours:
        return lambda: [found.logprobs for found in case.model.score(texts)]
    return _their_scores(case, texts)


@rows("perplexity of {} tokens", 4, 256, against="transformers")
def perplexity(case: Case, tokens: int) -> Call:
    text = case.text(tokens)
    if case.ours:
        return lambda: case.model.perplexity(text).nats
    scores = _their_scores(case, [text])
    return lambda: -scores()[0].sum()


@rows("loglikelihood of {} pairs", 1, 16, against="transformers", same=False)
def loglikelihood(case: Case, count: int) -> Call:
    pairs = [(context, " " + word) for context, word in _blanks(case, count)]
    if case.ours:
        return partial(case.model.loglikelihood, pairs)
    return _their_scores(case, list(map("".join, pairs)))


@rows("loglikelihood: 4 endings after 200 tokens", against="one ending", lead=1 / 1.4)
def endings(case: Case, _: None) -> Call:
    context = case.text(200)
    pairs = [(context, " " + case.text(5)) for _ in range(4 if case.ours else 1)]
    return partial(case.model.loglikelihood, pairs)


@rows("word_surprisal of {} sentences", 1, 16, against="transformers", same=False)
def surprisal(case: Case, count: int) -> Call:
    texts = case.sentences(count)
    return partial(case.model.word_surprisal, texts) if case.ours else _their_scores(case, texts)


@rows("cloze of {} blanks", 1, 16, against="transformers", same=False)
def cloze(case: Case, count: int) -> Call:
    pairs = _blanks(case, count)
    if case.ours:
        return partial(case.model.cloze, pairs)
    return _their_scores(case, list(map(" ".join, pairs)))


@rows("score 12 minimal pairs, side by side", against="the same, parted", lead=1.1)
def minimal_pairs(case: Case, _: None) -> Call:
    good = [case.ids(10) for _ in range(12)]
    pairs = [row for ids in good for row in (ids, [*ids[:5], *ids[:4:-1]])]
    return partial(case.model.score_ids, pairs if case.ours else pairs[::2] + pairs[1::2])


@rows("10 next_words", against="generating 50 tokens", lead=1)
def next_words(case: Case, _: None) -> Call:
    ((context, _),) = _blanks(case, 1)
    if case.ours:
        return partial(case.model.next_words, context, 10)
    return partial(case.model.generate, context, 50, stop_at_eos=False)
