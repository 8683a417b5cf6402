"""Finishes a half-typed word, as an editor's suggestions do.

The model has seldom seen " sandw" as tokens, since in its training the whole word had its own. So
the half word is left out of the prompt, and `process` allows only tokens that agree with it.
"""

import numpy as np

from gptkern import GPT2

model = GPT2.from_pretrained()
spellings = [model.tokenizer.token_bytes(id_) for id_ in range(model.tokenizer.vocab_size)]


def finish(text: str, tokens: int = 4) -> str:
    cut = max(text.rfind(" "), 0)
    before, typed = text[:cut], text[cut:].encode()
    prompt_length = len(model.tokenizer.encode(before)) or 1  # an empty one gets the start token

    def agree(ids: list[int], logits: np.ndarray) -> np.ndarray:
        rest = typed[sum(len(spellings[id_]) for id_ in ids[prompt_length:]) :]
        if not rest:
            return logits
        allowed = [token.startswith(rest) or rest.startswith(token) for token in spellings]
        return np.where(allowed, logits, -np.inf)

    # Beams, since the likeliest first token may be a short one that leads nowhere.
    return before + model.generate(before, tokens, num_beams=3, process=agree)


for text in ("For lunch I had a sandw", "The capital of Australia is Canb", "She plays the viol"):
    print(f"plain    {text + model.generate(text, 4)!r}")
    print(f"process  {finish(text)!r}")
