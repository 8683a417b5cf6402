"""A job's step in PyTorch: transformers' model, with fused attention, GELU and AdamW."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
import transformers

from bench.training.jobs import TrainingJob


def _load(source: str, threads: int) -> torch.nn.Module:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    return transformers.GPT2LMHeadModel.from_pretrained(
        source,
        dtype=torch.float32,
        attn_implementation="sdpa",
        activation_function="gelu_pytorch_tanh",
        **{f"{site}_pdrop": 0.0 for site in ("attn", "embd", "resid")},
    )


def gradients(
    source: str, dtype: str, threads: int, batches: Iterable[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """For each batch of ids, under gptkern's names."""
    model = _load(source, threads)
    for ids in map(torch.from_numpy, batches):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            logits = model(ids[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        yield {n.removeprefix("transformer."): w.grad.numpy() for n, w in model.named_parameters()}


def stepper(
    job: TrainingJob, source: str, dtype: str, threads: int, compiled: str
) -> Callable[[], float]:
    """`compiled` is "whole", "blocks" or "nothing"."""
    model = _load(source, threads)
    if job.lora:
        import peft

        adapters = peft.LoraConfig(
            r=job.lora.rank,
            lora_alpha=job.lora.alpha,
            target_modules=list(job.lora.targets),
            fan_in_fan_out=True,
        )
        peft.get_peft_model(model, adapters)  # which changes the model itself
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, weight_decay=0, fused=True)
    inputs, targets = map(torch.from_numpy, job.batch(model.config.vocab_size))

    def head(hidden: torch.Tensor) -> torch.Tensor:
        logits = model.lm_head(hidden.flatten(0, 1))
        return torch.nn.functional.cross_entropy(logits, targets.flatten())

    def whole() -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            return head(model.transformer(inputs, use_cache=False).last_hidden_state)

    if compiled == "whole":
        whole = torch.compile(whole)
    elif compiled == "blocks":  # The blocks are alike, so one compilation serves them all.
        head = torch.compile(head)
        for block in model.transformer.h:
            block.compile()

    def step() -> float:
        loss = whole()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
