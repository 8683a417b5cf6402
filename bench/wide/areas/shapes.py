"""Other shapes than GPT-2's, with random weights: where a call's own cost shows, and medium's."""

from dataclasses import replace
from functools import partial

import numpy as np

from bench.wide import AT_THE_ROOF, TINY, Call, Case, rows
from gptkern import GPT2, Config, Trainer

SHAPES = {
    "1 x 16": replace(TINY, emb_dim=16, n_heads=1, n_layers=1),
    "4 x 128": TINY,
    "medium": Config(emb_dim=1024, n_heads=16, n_layers=24, bos_id=256, eos_id=256),
}
Size = tuple[str, int, int]  # a shape, rows and tokens


def _inputs(case: Case, size: Size) -> tuple[Case, list[list[int]]]:
    return case.on(SHAPES[size[0]]), case.random.integers(256, size=size[1:]).tolist()


def _generate(case: Case, size: Size) -> Call:
    case, ids = _inputs(case, size)
    return partial(case.runtime.generate, [row[:4] for row in ids], size[2])


def _score(case: Case, size: Size) -> Call:
    case, ids = _inputs(case, size)
    return partial(case.runtime.score, ids)


_TINY = ("1 x 16", 1, 2), ("4 x 128", 1, 100), ("4 x 128", 64, 32)
# Random weights leave the likeliest tokens all but tied.
_GENERATE = {"against": "transformers", "same": False}
generate = rows("model of {}: generate {} x {} tokens", *_TINY, **_GENERATE)(_generate)
score = rows("model of {}: score {} x {} tokens", *_TINY, against="transformers")(_score)


@rows("model of {}: logits of {} x {} tokens", *_TINY, against="transformers")
def logits(case: Case, size: Size) -> Call:
    case, ids = _inputs(case, size)
    if case.ours:
        return partial(case.model, np.array(ids))
    import torch

    return case.inferring(lambda: case.model(torch.tensor(ids), use_cache=False).logits)


@rows("model of {}: Trainer.step on {} x {}", _TINY[0], ("4 x 128", 12, 64), against="torch")
def step(case: Case, size: Size) -> Call:
    case, ids = _inputs(case, size)
    if case.ours:
        trainer = Trainer(case.source, threads=case.threads)
        return lambda: trainer.step(ids, ids).loss
    import torch

    model = type(case.model).from_pretrained(case.source, activation_function="gelu_pytorch_tanh")
    optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), torch.tensor(ids)

    def theirs() -> float:
        logits = model(batch, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return theirs


@rows("model of 4 x 128: classify {} sentences", 1, 64, against="transformers", same=False)
def classify(case: Case, count: int) -> Call:
    case = case.on(TINY)
    texts = case.sentences(count)
    if case.ours:
        options = {"tokenizer": case.tokenizer, "threads": case.threads}
        return partial(GPT2.random(replace(TINY, n_classes=2), **options).classify, texts)
    import torch
    from transformers import GPT2ForSequenceClassification

    from bench.runtimes import batches
    from bench.runtimes.transformers import tune

    model = tune(GPT2ForSequenceClassification.from_pretrained(case.source, pad_token_id=0))
    ids = list(map(case.tokenizer.encode, texts))
    return case.inferring(
        lambda: [model(torch.from_numpy(rows)).logits.softmax(-1) for _, rows in batches(ids, 1024)]
    )


_MEDIUM = ("medium", 1, 6), ("medium", 1, 128)
medium_generate = rows("{}: generate {} x {} tokens", _MEDIUM[0], **_GENERATE)(_generate)
medium_score = rows("{}: score {} x {} tokens", *_MEDIUM, against="transformers", lead=AT_THE_ROOF)(
    _score
)
