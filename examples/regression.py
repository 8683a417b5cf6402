"""Teaches GPT-2 to give a review its stars, with a head of one output and a squared error."""

import numpy as np

from gptkern import AdamW, Trainer

STARS = {"terrible": 1, "awful": 1, "poor": 2, "fine": 3, "good": 4, "great": 5, "wonderful": 5}
THINGS, STEPS = ["film", "food", "room"], 40

trainer = Trainer(n_classes=1, trainable=["h.11.*", "score.*"], optimizer=AdamW(clip=1.0))
encode = trainer.tokenizer.encode
inputs = [encode(f"The {thing} was {word}") for thing in THINGS for word in STARS]
wanted = [*STARS.values()] * len(THINGS)


def squared_error(outputs: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray]:
    error = outputs - wanted[row]
    return error**2 / len(inputs), 2 * error / len(inputs)


for step in range(STEPS):
    loss = trainer.step(inputs, loss=squared_error, lr=3e-4 * (1 - step / STEPS)).loss
print(f"mean squared error {loss:.2f}")

model = trainer.model()
for review in ("The book was horrible", "The book was okay", "The book was fantastic"):
    print(f"{model(encode(review))[-1, 0]:.1f} stars: {review}")
