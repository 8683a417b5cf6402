"""Prediction is compression: an arithmetic coder stores a token of probability p in -log2(p) bits.

Each token narrows the interval from 0 to 1 to its own share, and the whole text is one number in
the interval that is left. The decoder finds the tokens again by cutting the same shares.

They must be exactly the same. If one logit differs in its last bit, the shares move, a wrong token
soon comes out, and all after it is noise. On the CPU, a session's logits have the same bits
whatever the threads, the batch or the cache, so this is safe. Another dtype, instruction set,
device or release may round differently: decompress with what you compressed with.
"""

import math
import zlib
from fractions import Fraction

import numpy as np

from gptkern import GPT2, Session

TOTAL = 2**32  # probabilities are rounded to whole parts of this
TEXT = (
    "A language model gives every possible next word a probability. The better it predicts a text, "
    "the fewer bits it needs to write that text down. Names, such as Zoë, cost more."
)


def start(model: GPT2) -> Session:
    return model.session([model.tokenizer.eot_id], keep=512)


def edges(session: Session) -> np.ndarray:
    """Token i has the parts from edges[i] to edges[i + 1]: at least one, so any text will do."""
    logits = session.logits.astype(np.float64)
    weights = np.exp(logits - logits.max())
    parts = 1 + (weights / weights.sum() * (TOTAL - len(weights))).astype(np.int64)
    return np.concatenate([[0], parts.cumsum()])


def share(cuts: np.ndarray, token: int) -> tuple[Fraction, Fraction]:
    """Where a token's share begins, and its size."""
    return Fraction(int(cuts[token]), TOTAL), Fraction(int(cuts[token + 1] - cuts[token]), TOTAL)


def compress(model: GPT2, text: str) -> bytes:
    """Fractions keep this exact and short. For more than a few pages they are too slow."""
    session, ids = start(model), model.tokenizer.encode(text)
    low, width = Fraction(0), Fraction(1)
    for token in ids:
        begin, size = share(edges(session), token)
        low, width = low + width * begin, width * size
        session.feed(token)
    n_bytes = math.ceil(1 / width).bit_length() // 8 + 1  # enough digits to land in the interval
    return len(ids).to_bytes(2, "big") + math.ceil(low * 256**n_bytes).to_bytes(n_bytes, "big")


def decompress(model: GPT2, data: bytes) -> str:
    session, n_tokens, digits = start(model), int.from_bytes(data[:2], "big"), data[2:]
    point = Fraction(int.from_bytes(digits, "big"), 256 ** len(digits))
    for _ in range(n_tokens):
        cuts = edges(session)
        token = int(np.searchsorted(cuts, math.floor(point * TOTAL), side="right")) - 1
        begin, size = share(cuts, token)
        point = (point - begin) / size
        session.feed(token)
    return model.tokenizer.decode(session.ids[1:])


if __name__ == "__main__":
    model = GPT2.from_pretrained()
    data = compress(model, TEXT)
    print(f"UTF-8: {len(TEXT.encode())} bytes")
    print(f"zlib:  {len(zlib.compress(TEXT.encode(), 9))} bytes")
    print(f"GPT-2: {len(data)} bytes, {data.hex()}")
    print(f"Back:  {decompress(model, data)}")
