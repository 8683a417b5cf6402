"""Conversations, and a new model's own vocabulary."""

import warnings
from functools import cache
from itertools import cycle
from typing import Any

import gptkern
from bench.wide import Call, Case, rows

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}:\n{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{{ 'assistant:\n' if add_generation_prompt }}"
)
_AS_IDS = {"chat_template": TEMPLATE, "add_generation_prompt": True, "return_dict": False}


def _messages(case: Case, count: int) -> list[dict[str, str]]:
    pairs = zip(cycle(["user", "assistant"]), case.sentences(count))
    return [{"role": role, "content": text} for role, text in pairs]


@cache
def _ours(source: str, threads: int, dtype: str = "float32") -> gptkern.GPT2:
    tokenizer = gptkern.load_tokenizer(source).with_chat_template(TEMPLATE)
    return gptkern.GPT2.from_pretrained(source, tokenizer=tokenizer, threads=threads, dtype=dtype)


@cache
def _their_tokenizer(source: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source)


@rows("the ids of a {}-turn conversation", 1, 101, against="transformers")
def ids(case: Case, count: int) -> Call:
    messages = _messages(case, count)
    if case.ours:
        model = _ours(case.source, case.threads)
        return lambda: model.chat_ids(messages)
    tokenizer = _their_tokenizer(case.source)
    return lambda: tokenizer.apply_chat_template(messages, **_AS_IDS)


@rows("a reply of 12 tokens after turn {}", 1, 11, against="transformers")
def reply(case: Case, count: int) -> Call:
    messages = _messages(case, count)
    if case.ours:
        model = _ours(case.source, case.threads)
        return lambda: model.chat(messages, 12, stop_at_eos=False)
    tokenizer, model = _their_tokenizer(case.source), case.model
    options = {"max_new_tokens": 12, "eos_token_id": None}

    def call() -> str:
        prompt = tokenizer.apply_chat_template(messages, return_tensors="pt", **_AS_IDS)
        made = model.generate(prompt, attention_mask=prompt.new_ones(prompt.shape), **options)
        return tokenizer.decode(made[0, prompt.shape[1] :])

    return call


@rows("4 replies of 100 tokens past the context, int8", against="from its start", lead=0.7)
def past_the_context(case: Case, _: None) -> Call:
    """The first turn forgets half of the context, and the four about fill it again."""
    model, lines = _ours(case.source, case.threads, "int8"), case.sentences(4)
    earlier = _messages(case, 100 * case.ours)

    def call() -> None:
        talk = model.conversation(earlier)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for line in lines:
                talk.generate(line, 100, stop_at_eos=False)

    return call


@rows("a new model's first 8 steps, with a vocabulary of 1,024", against="the model's", lead=3)
def vocabulary(case: Case, _: None) -> Call:
    (text := case.folder() / "text.txt").write_text(" ".join(case.sentences(2000)))
    tokens = {"vocab_size": 1024} if case.ours else {"tokenizer": case.source}
    options = {"new": True, "steps": 8, "valid": "none", "threads": case.threads, **tokens}
    return lambda: gptkern.train(text, case.folder(), **options).steps
