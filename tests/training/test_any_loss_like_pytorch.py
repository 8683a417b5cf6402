"""Weighted losses and functions beside PyTorch, on the real weights."""

import numpy as np
import pytest

from gptkern import AdamW, LoRA, Trainer, load_tokenizer

GPT2 = "openai-community/gpt2"
TEXTS = [
    "The ferry left at noon, and the gulls followed it out to sea.",
    "The ferry left at noon, so nobody had any lunch that day.",
    "She opened the letter slowly and began to read it aloud.",
    "She opened the letter with a knife that was far too large.",
]
WEIGHTS = [0.5, -1.0, 0.25, -0.1]
KINDS = {"full": {}, "adapters": {"lora": LoRA()}, "classes": {"lora": LoRA(), "n_classes": 3}}
# Of the whole gradient, over its length. PyTorch's own bfloat16 autocast is off by over 0.05.
DISTANCE = {"float32": 0.001, "int16": 0.003, "int8": 0.05}

pytestmark = pytest.mark.real_weights


@pytest.fixture(scope="module")
def rows():
    ids = np.array([load_tokenizer().encode(text)[:12] for text in TEXTS])
    return ids[:, :-1], np.where(np.arange(11) < 3, -100, ids[:, 1:])


def cross_entropies(torch, logits, targets):
    """Each row's sum."""
    each = torch.nn.functional.cross_entropy(
        logits.flatten(0, -2), torch.tensor(targets).ravel(), reduction="none"
    )
    return each.reshape(len(targets), -1).sum(1)


def with_z_loss(logits, row):
    """Cross-entropy to a favourite, and PaLM's penalty, which depends on a shift of all logits."""
    total = logits.logsumexp(-1)
    return (total - logits[..., row % 3] + 1e-3 * total**2).sum()


def pytorchs_logits(torch, body, trainer, inputs):
    """In float64, with the trainer's adapters and class head. Also returns what is trainable."""
    leaves = dict(body.named_parameters())
    if trainer.lora:
        body.requires_grad_(False)
        added = {name: trainer._state.weights[name] for name in trainer.trainable}
        leaves = {name: torch.tensor(x).double().requires_grad_() for name, x in added.items()}
    for name, module in body.named_modules():
        if f"{name}.lora_A" in leaves:
            a, b = leaves[f"{name}.lora_A"], trainer.lora.scale * leaves[f"{name}.lora_B"]
            module.register_forward_hook(lambda _, x, out, a=a, b=b: out + x[0] @ a.T @ b.T)
    hidden = body(torch.tensor(inputs)).last_hidden_state
    if "score.weight" in leaves:
        return hidden[:, -1] @ leaves["score.weight"].T, leaves
    return hidden @ body.wte.weight.T, leaves


def trainer_of(kind, dtype):
    """No adapter is 0."""
    trainer, random = Trainer(dtype=dtype, **KINDS[kind]), np.random.default_rng(0)
    shapes = {name: x.shape for name, x in trainer._state.weights.items() if "lora_B" in name}
    trainer.set_weights({name: random.normal(0, 0.005, shape) for name, shape in shapes.items()})
    return trainer


@pytest.mark.parametrize(
    ("kind", "dtypes"),
    [
        ("full", ["float32"]),
        ("adapters", ["float32", "int8"]),
        ("classes", ["float32", "int16"]),
    ],
)
def test_gradients_are_pytorchs(need, rows, kind, dtypes):
    torch, transformers = need("torch"), need("transformers")
    inputs, targets = rows[0], [0, 2, 1, 1] if kind == "classes" else rows[1]
    body = transformers.GPT2Model.from_pretrained(GPT2, dtype=torch.float64).eval()
    logits, leaves = pytorchs_logits(torch, body, trainer_of(kind, "float32"), inputs)
    weighted = cross_entropies(torch, logits, targets) @ torch.tensor(WEIGHTS).double()
    summed = sum(with_z_loss(x, row) for row, x in enumerate(logits))
    exact = [
        [
            x.float().numpy()
            for x in torch.autograd.grad(loss, [*leaves.values()], retain_graph=True)
        ]
        for loss in (weighted, summed)
    ]
    exact = [dict(zip(leaves, each, strict=True)) for each in exact]
    del body, logits, leaves, weighted, summed

    def function(outputs, row):
        logits = torch.tensor(outputs).double().requires_grad_()
        (loss := with_z_loss(logits, row)).backward()
        return loss.detach(), logits.grad

    ways = {"targets": targets, "loss_weights": WEIGHTS}, {"loss": function}
    for dtype in dtypes:
        trainer = trainer_of(kind, dtype)
        for how, theirs in zip(ways, exact, strict=True):
            errors = trainer.gradients(inputs, **how)[1]
            assert errors.keys() == theirs.keys()
            for name, x in theirs.items():
                errors[name] -= x
                assert dtype != "float32" or abs(errors[name]).max() <= 1e-3 * abs(x).max(), name
            error, length = (sum(np.vdot(x, x) for x in each.values()) for each in (errors, theirs))
            assert np.sqrt(error / length) <= DISTANCE[dtype], (dtype, *how)


def test_five_steps_of_dpo_have_pytorchs_losses(need, rows):
    torch, transformers = need("torch"), need("transformers")
    beta, lr, (inputs, targets) = 0.1, 2e-6, rows
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT2).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=0, fused=True)
    theirs, start = [], None
    for _ in range(5):
        totals = -cross_entropies(torch, model(torch.tensor(inputs)).logits, targets)
        preferences = totals[0::2] - totals[1::2]
        start = preferences.detach() if start is None else start
        (loss := -torch.nn.functional.logsigmoid(beta * (preferences - start)).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        theirs.append(loss.item())
    del model, optimizer, totals, preferences, loss

    trainer, ours, start = Trainer(optimizer=AdamW(lr)), [], None
    for _ in range(5):
        totals = np.sum(trainer.logprobs(inputs, targets), axis=1)
        preferences = totals[0::2] - totals[1::2]
        start = preferences if start is None else start
        margins = beta * (preferences - start)
        weights = beta / (1 + np.exp(margins)) / len(margins)
        trainer.step(inputs, targets, loss_weights=np.outer(weights, [1, -1]).ravel())
        ours.append(np.logaddexp(0, -margins).mean())
    assert ours == pytest.approx(theirs, abs=0.002)
    assert theirs[-1] < theirs[0] - 0.1
