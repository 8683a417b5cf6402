"""Teaches GPT-2 to prefer kind replies, by direct preference optimisation (Rafailov et al. 2023).

A pair's margin is how much more the chosen reply's log-probability has risen than the rejected
one's. The loss, -log sigmoid(BETA * margin), has the gradient of two weighted cross-entropies.
"""

import numpy as np

from gptkern import AdamW, LoRA, Trainer

PAIRS = [  # a prompt, the chosen reply, and the rejected one
    ("Your cake is", " lovely, thank you.", " awful, take it away."),
    ("I think your idea is", " a very good one.", " a waste of time."),
    ("Your singing was", " a joy to hear.", " painful to hear."),
    ("Your drawing looks", " wonderful.", " terrible."),  # held out
]
BETA = 0.1

trainer = Trainer(lora=LoRA(), optimizer=AdamW(lr=2e-4))
inputs, targets = [], []
for prompt, *replies in PAIRS:
    for reply in replies:
        before, after = trainer.tokenizer.encode(prompt), trainer.tokenizer.encode(reply)
        inputs.append(before + after[:-1])
        targets.append([-100] * (len(before) - 1) + after)
seen, unseen = (inputs[:-2], targets[:-2]), (inputs[-2:], targets[-2:])


def preferences(rows: tuple[list[list[int]], list[list[int]]]) -> np.ndarray:
    totals = np.array([row.sum() for row in trainer.logprobs(*rows)])
    return totals[0::2] - totals[1::2]


# The starting model's are worked out once, so there is no second model in memory.
start, unseen_start = preferences(seen), preferences(unseen)
for step in range(6):
    margins = BETA * (preferences(seen) - start)
    weights = BETA * np.exp(-np.logaddexp(0, margins)) / len(margins)  # with sigmoid(-margins)
    trainer.step(*seen, loss_weights=np.outer(weights, [1, -1]).ravel())
    print(f"step {step}: loss {np.logaddexp(0, -margins).mean():.3f}")

print(f"the margin of a pair that it never saw: {(preferences(unseen) - unseen_start)[0]:.2f}")
