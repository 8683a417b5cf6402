"""The surprisal of whole sentences."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from gptkern._base.batches import BATCH_CHARACTERS, by_size
from gptkern._inference.codec import TextCodec
from gptkern._inference.network import Network
from gptkern._inference.scoring.windows import score_rows


def sentence_bits(
    network: Network, codec: TextCodec, sentences: Sequence[str], advance: Callable[[int], None]
) -> dict[str, float]:
    """Each one alone, after the start token. `advance` hears how many characters are done."""
    start = np.array([codec.start_id("a sentence's probability is measured after one")], np.int32)
    counts, bits = Counter(sentences), {}
    # Sorting brings together those that begin alike, and the engine runs that beginning once.
    for batch in by_size(sorted(counts), len, BATCH_CHARACTERS):
        rows = [np.concatenate([start, codec.encode(sentence)]) for sentence in batch]
        for sentence, scores in zip(batch, score_rows(network, rows, None), strict=True):
            bits[sentence] = -float(scores.logprobs.sum(dtype=np.float64)) / math.log(2)
        advance(sum(len(sentence) * counts[sentence] for sentence in batch))
    return bits
