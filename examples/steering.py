"""Steers generation by adding a vector to the residual stream, with no prompt or weight changed.

The residual stream is each token's vector as it passes from block to block. What is added is the
difference between the stream on texts about the sea and on texts that are not.
"""

import numpy as np

from gptkern import GPT2

SITE, STRENGTH = "blocks.6.resid_pre", 1.0
PROMPT = "Yesterday I went to"
PAIRS = [
    ("We talked about the ocean", "We talked about the matter"),
    ("She looked at the waves", "She looked at the things"),
    ("They were on the beach", "They were on the list"),
    ("He was out at sea", "He was out at work"),
]

model = GPT2.from_pretrained()


def at_last_token(text: str) -> np.ndarray:
    return model.activations(model.tokenizer.encode(text), [SITE])[SITE][-1]


vector = np.mean([at_last_token(sea) - at_last_token(other) for sea, other in PAIRS], axis=0)
steered = model.with_hooks({SITE: lambda x, positions: x + STRENGTH * vector})

for name, each in (("plain", model), ("steered", steered)):
    print(f"{name:8}{PROMPT + each.generate(PROMPT, 30, no_repeat_ngram_size=2)!r}")
