"""PyTorch's side, in a process of its own."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from bench.timing import seconds_of
from bench.training_runs.workspace import THREADS
from gptkern import load_tokenizer

_QUICKEST = {
    "attn_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "activation_function": "gelu_pytorch_tanh",
}


class Learner(NamedTuple):
    net: Any
    optimizer: Any
    batches: Iterable[Any]
    backward: Callable[[Any], None]

    def step(self, batch: Any) -> None:
        self.optimizer.zero_grad()
        self.backward(batch)
        self.optimizer.step()


def _language_model(net: Any, batches: Iterable[Any]) -> Learner:
    def backward(ids: Any) -> None:
        logits = net(input_ids=ids[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)

    optimizer = torch.optim.AdamW(net.train().parameters(), 1e-4, weight_decay=0, fused=True)
    return Learner(net, optimizer, batches, backward)


def characters() -> Learner:
    shape = {"vocab_size": 65, "n_positions": 64, "n_embd": 128, "n_layer": 4, "n_head": 4}
    config = transformers.GPT2Config(**shape, **_QUICKEST, bos_token_id=0, eos_token_id=0)
    batches = map(partial(torch.randint, 65), repeat((12, 65)))
    return _language_model(transformers.GPT2LMHeadModel(config), batches)


def gpt2(model: str, text: str, batch: int, context: int) -> Learner:
    """At llm.c's constant rate, on shuffled windows of the first nine tenths."""
    ids = torch.tensor(load_tokenizer(model).encode(Path(text).read_text()))
    windows = ids[: len(ids) * 9 // 10].unfold(0, context + 1, context)
    epochs = (windows[torch.randperm(count)].split(batch) for count in repeat(len(windows)))
    net = transformers.GPT2LMHeadModel.from_pretrained(model, **_QUICKEST)
    return _language_model(net, chain.from_iterable(epochs))


def book(table: str) -> Learner:
    """One epoch of chapter 6's code. Untrained weights take the same time."""
    from llms_from_scratch.ch04 import GPTModel
    from llms_from_scratch.ch06 import SpamDataset, calc_loss_batch

    shape = {"vocab_size": 50257, "context_length": 1024, "emb_dim": 768, "n_heads": 12}
    net = GPTModel({**shape, "n_layers": 12, "drop_rate": 0.0, "qkv_bias": True})
    net.requires_grad_(False)
    net.out_head = torch.nn.Linear(768, 2)
    net.trf_blocks[-1].requires_grad_(True)
    net.final_norm.requires_grad_(True)
    rows = SpamDataset(table, load_tokenizer())
    return Learner(
        net,
        torch.optim.AdamW(net.parameters(), 5e-5, weight_decay=0.1),
        torch.utils.data.DataLoader(rows, 8, shuffle=True, drop_last=True),
        lambda batch: calc_loss_batch(*batch, net, "cpu").backward(),
    )


def timed_steps(
    name: str,
    steps: int | None = None,
    seconds: float = math.inf,
    folder: str | None = None,
    **options: Any,
) -> Iterator[float]:
    job = {"characters": characters, "gpt2": gpt2, "book": book}[name](**options)
    for batch in islice(job.batches, steps):
        yield (taken := seconds_of(partial(job.step, batch)))
        if (seconds := seconds - taken) <= 0:
            break
    if folder:
        job.net.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(options["model"]).save_pretrained(folder)


def step_seconds(name: str, **options: Any) -> list[float]:
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    return list(timed_steps(name, **options))
