"""A user's script, which is type-checked against the installed wheel and never run."""

import numpy as np
from numpy.typing import NDArray

from gptkern import GPT2, LoRA, Trainer, ops

model = GPT2.from_pretrained(dtype="int8")
text: str = model.generate("Once upon a time", 40, temperature=0.8, top_k=50, seed=1)
texts: list[str] = model.generate(["Once", "Twice"], 40)
perplexity: float = model.score("The cat sat on the mat").perplexity
product: NDArray[np.float32] = ops.matmul(np.ones((2, 3)), np.ones((3, 4)))
loss: float = Trainer(lora=LoRA()).step([[1, 2]], [[2, 3]]).loss

# If the package had no types, these would be no errors, and mypy would report the comments.
number: int = model.generate("Once", 1)  # type: ignore[assignment]
model.generate("Once", "forty")  # type: ignore[call-overload]
