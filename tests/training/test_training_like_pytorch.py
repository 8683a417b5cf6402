"""Training beside PyTorch on the real weights, and our saves in transformers and PEFT."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from trainer_tools import KINDS, train

from gptkern import AdamW, Trainer, load_tokenizer, windows

GPT2 = "openai-community/gpt2"
STEPS = 3


@pytest.fixture(scope="module")
def pytorchs_run(need):
    """llm.c's test in short: its optimizer, on one batch again and again."""
    torch, transformers = need("torch"), need("transformers")
    text = (Path(__file__).parents[1] / "engine/prose.txt").read_text()
    rows = windows([50256, *load_tokenizer().encode(text)[:64]], 32, stride=32)
    inputs, targets = (torch.tensor(part) for part in rows)
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT2).eval()

    def loss_and_backward():
        model.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            model(inputs).logits.flatten(0, 1), targets.ravel()
        )
        loss.backward()
        return loss.item()

    with torch.autocast("cpu", torch.bfloat16):
        logits = model(inputs).logits
    torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.ravel()).backward()
    autocast = {name: x.grad.numpy().copy() for name, x in model.transformer.named_parameters()}
    # In float32, the rounding of PyTorch's own loss moves some of its gradients by over 1%.
    model.double()
    loss_and_backward()
    gradients = {name: x.grad.float().numpy() for name, x in model.transformer.named_parameters()}
    optimizer = torch.optim.AdamW(model.float().parameters(), 1e-4, weight_decay=0.01, fused=True)
    losses = [optimizer.step(loss_and_backward) for _ in range(STEPS)]
    return rows, losses, gradients, autocast


def least_cosine(gradients, exact):
    """Over the tensors."""

    def dot(a, b):
        return (a * b).sum(dtype=np.float64)

    pairs = ((gradients[name], x) for name, x in exact.items())
    return min(dot(a, b) / np.sqrt(dot(a, a) * dot(b, b)) for a, b in pairs)


def distance_of(gradients, exact):
    """Of the whole gradient, over its length."""
    errors = sum(np.square(gradients[name] - exact[name]).sum(dtype=np.float64) for name in exact)
    return np.sqrt(errors / sum(np.square(x).sum(dtype=np.float64) for x in exact.values()))


@pytest.mark.real_weights
@pytest.mark.parametrize(
    ("dtype", "distance"),
    [("float32", 0.002), ("int16", 0.005), ("bfloat16", 0.05), ("int8", 0.05)],
)
def test_gpt2_has_pytorchs_gradients_and_losses(pytorchs_run, dtype, distance):
    rows, losses, theirs, autocast = pytorchs_run
    trainer = Trainer(optimizer=AdamW(1e-4, weight_decay=0.01, decay_vectors=True), dtype=dtype)
    ours = trainer.gradients(*rows)[1]
    assert ours.keys() == theirs.keys()
    limit = 0.003 if dtype in ("float32", "int16") else distance_of(autocast, theirs)
    assert distance_of(ours, theirs) <= limit
    if dtype == "float32":
        for name, exact in theirs.items():
            assert np.abs(ours[name] - exact).max() <= 1e-3 * np.abs(exact).max(), name
    else:
        least = least_cosine(autocast, theirs) if dtype == "int8" else 0.999
        assert least_cosine(ours, theirs) >= least
    del ours
    assert [trainer.step(*rows).loss for _ in losses] == pytest.approx(losses, abs=distance)
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize("source", ["untied", "tied", "new, without biases"])
@pytest.mark.parametrize("kind", KINDS)
def test_transformers_and_peft_open_a_save(
    tiny_config, write_checkpoint, tmp_path, need, kind, source
):
    torch, transformers, peft = need("torch"), need("transformers"), need("peft")
    config = dataclasses.replace(tiny_config, tie_weights=source != "untied")
    bare = dataclasses.replace(config, bias=False, qkv_bias=False, activation="gelu")
    start = bare if source.startswith("new") else write_checkpoint(config)
    trainer = train(Trainer(start, optimizer=AdamW(0.01), **KINDS[kind]), 3)
    folder, ids = trainer.save(tmp_path), [3, 1, 4, 1, 5]
    opener, head = transformers.AutoModelForCausalLM, {}
    if trainer.labels:
        opener = transformers.AutoModelForSequenceClassification
        head = {"num_labels": len(trainer.labels)} if trainer.lora else {}
    # The manual's calls. A new model's folder holds the adapter's base too.
    has_base = trainer.lora and start is not bare
    model = opener.from_pretrained(start if has_base else folder, **head)
    model = (peft.PeftModel.from_pretrained(model, folder) if trainer.lora else model).eval()
    with torch.no_grad():
        theirs = model(torch.tensor([ids])).logits[0].numpy()
    ours = trainer.model()(ids)
    assert_allclose(theirs, ours[-1] if trainer.labels else ours, atol=1e-4)
    if trainer.labels and not trainer.lora:
        assert list(model.config.id2label.values()) == trainer.labels
    if start is not bare:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
        assert tokenizer.encode("The cat sat") == trainer.tokenizer.encode("The cat sat")
