"""Distils GPT-2 into a model of two blocks, which learns its probabilities for every token.

The loss is the Kullback-Leibler divergence. Its gradient by the student's logits is the student's
probabilities less the teacher's. A useful student needs far more text and steps than these.
"""

import dataclasses
from functools import partial

import numpy as np

from gptkern import GPT2, AdamW, Trainer, load_weights, ops

ROWS, LENGTH, STEPS = 2, 16, 12

teacher = GPT2.from_pretrained()
config, weights = load_weights()
student = Trainer(
    dataclasses.replace(config, n_layers=2), trainable=["h.*", "ln_f.*"], optimizer=AdamW(lr=5e-4)
)
student.set_weights({name: weights[name] for name in student.weights()})  # the lowest two blocks

count = ROWS * (STEPS + 1)
samples = teacher.generate_ids(
    [[teacher.start_id]] * count, LENGTH, temperature=0.8, seed=range(count), stop_at_eos=False
)
unseen, *batches = np.reshape(samples, (-1, ROWS, LENGTH))


def divergence(wanted: np.ndarray, logits: np.ndarray, row: int) -> tuple[float, np.ndarray]:
    theirs, ours = ops.softmax(wanted[row]), ops.softmax(logits)
    loss = np.sum(theirs * (np.log(theirs + 1e-30) - np.log(ours + 1e-30)))
    return loss / (ROWS * LENGTH), (ours - theirs) / (ROWS * LENGTH)


on_unseen = partial(divergence, teacher(unseen))
print(f"on unseen text, before: {student.loss(unseen, loss=on_unseen):.2f} nats a token")
for inputs in batches:
    student.step(inputs, loss=partial(divergence, teacher(inputs)))
print(f"on unseen text, after:  {student.loss(unseen, loss=on_unseen):.2f} nats a token")
