"""Greedy decoding, sampling, penalties and beams."""

from functools import partial

from bench.wide import Call, Case, rows

PROMPT, REPLY = 16, 64


@rows("generate: {} x {} new tokens", (1, 1), (1, 24), (16, 6), against="transformers")
def greedy(case: Case, size: tuple[int, int]) -> Call:
    return partial(case.runtime.generate, [case.ids(PROMPT) for _ in range(size[0])], size[1])


@rows("generate: {} beams, {} tokens", (2, 2), (4, 12), against="transformers")
def beams(case: Case, size: tuple[int, int]) -> Call:
    generate = case.model.generate_ids if case.ours else case.runtime.generate
    return partial(generate, [case.ids(PROMPT)], size[1], num_beams=size[0], min_new_tokens=size[1])


@rows("generate: top_p=0.9, {} x {} new tokens", (1, 2), (8, 6), against="transformers", same=False)
def sampling(case: Case, size: tuple[int, int]) -> Call:
    prompts = [case.ids(PROMPT) for _ in range(size[0])]
    options = {"temperature": 1.0, "seed": 0} if case.ours else {"do_sample": True, "top_k": None}
    return partial(case.runtime.generate, prompts, size[1], top_p=0.9, **options)


def _beside_greedy(case: Case, options: dict[str, float]) -> Call:
    return partial(case.runtime.generate, [case.ids(PROMPT)], REPLY, **options if case.ours else {})


_SAMPLED = {"temperature": 1, "seed": 0}
top_k = rows("generate: top_k=50", _SAMPLED | {"top_k": 50}, against="greedy", lead=0.9)(
    _beside_greedy
)
top_p = rows("generate: top_p=0.9", _SAMPLED | {"top_p": 0.9}, against="greedy", lead=0.7)(
    _beside_greedy
)
_PENALTIES = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3}
penalties = rows("generate: a penalty and a ban", _PENALTIES, against="greedy", lead=0.85)(
    _beside_greedy
)


@rows("generate: 8 samples after {} tokens", 400, against="one sample", lead=1 / 1.3)
def samples(case: Case, tokens: int) -> Call:
    prompts = [case.ids(tokens)]
    return partial(case.runtime.generate, prompts, 2, n=8 if case.ours else 1, **_SAMPLED)


@rows("stream {} tokens, with a stop string", 2, 24, against="generate_ids", lead=0.95)
def stream(case: Case, tokens: int) -> Call:
    text = case.text(PROMPT)
    if case.ours:
        return lambda: list(case.model.stream(text, tokens, stop="@@", stop_at_eos=False))
    return partial(case.runtime.generate, [case.tokenizer.encode(text)], tokens)


@rows("next_tokens after {} tokens", 4, 256, against="transformers")
def next_tokens(case: Case, tokens: int) -> Call:
    text, model = case.text(tokens), case.model
    if case.ours:
        return lambda: [candidate.probability for candidate in model.next_tokens(text)]
    import torch

    ids = torch.tensor([case.tokenizer.encode(text)])
    last = partial(model, ids, use_cache=False, logits_to_keep=1)
    return case.inferring(lambda: last().logits[0, -1].softmax(-1).topk(16).values)
