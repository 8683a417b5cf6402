"""Trains a new, small GPT-2 on the bytes of a short story. It takes seconds.

The story is so short that the model learns it by heart: the loss on the part that it never sees
falls at first, and then rises. More text is the cure.
"""

import numpy as np

from gptkern import AdamW, Config, Trainer, windows

STORY = (
    "The keeper of the lighthouse had a goat, and the goat had opinions. It would not climb the "
    "stairs before breakfast, and it would not come down before dark. Every evening the keeper lit "
    "the lamp, wound the clock and wrote the weather in a green book. Every night the goat ate a "
    "corner of the page. When the inspector came in the spring, he found that the whole winter had "
    "no wind, because the wind was always written in the corner. He reported that the island was "
    "the calmest place on the coast, and that summer the boats came full of visitors in light "
    "coats. The keeper sold them tea and lent them blankets, and the goat ate their tickets home."
)
CONTEXT, ROWS, STEPS = 32, 16, 300

ids = list(STORY.encode())
cut = len(ids) * 9 // 10
inputs, targets = windows(ids[:cut], CONTEXT)
unseen = windows(ids[cut:], CONTEXT)

config = Config(vocab_size=256, context_length=CONTEXT, emb_dim=64, n_heads=4, n_layers=2)
trainer = Trainer(config, optimizer=AdamW(weight_decay=0.1, clip=1.0))
random = np.random.default_rng(0)

for step in range(STEPS + 1):
    rows = random.integers(len(inputs), size=ROWS)
    loss = trainer.step(inputs[rows], targets[rows], lr=4e-3 * (1 - step / STEPS)).loss
    if step % 50 == 0:
        print(f"step {step:3}: loss {loss:.2f}, and on unseen text {trainer.loss(*unseen):.2f}")

prompt = b"The keeper of the "
(continuation,) = trainer.model().generate_ids([list(prompt)], 100)
print(f"\n{(prompt + bytes(continuation)).decode(errors='replace')}")
