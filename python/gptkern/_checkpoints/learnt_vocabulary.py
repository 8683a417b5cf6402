"""A tokenizer's files for a byte-level BPE that is learnt from texts."""

import json
from collections.abc import Sequence

from gptkern._base.text import END_OF_TEXT
from gptkern._text.huggingface_backend import library
from gptkern._text.vocabulary import BYTE_ALPHABET

# In pieces, since the library takes hundreds of bytes for each character of the one in hand.
_PIECE_CHARACTERS = 2**12
_MOST_CHARACTERS = 2**26


def files_for_texts(texts: Sequence[str], size: int) -> dict[str, bytes]:
    """GPT-2's files: the bytes, merges as far as the texts have any, and end-of-text last."""
    tokenizers = library("learning a vocabulary")
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    places = [(text, at) for text in texts for at in range(0, len(text), _PIECE_CHARACTERS)]
    sampled = places[:: sum(map(len, texts)) // _MOST_CHARACTERS + 1]
    learner.train_from_iterator(
        (text[at : at + _PIECE_CHARACTERS] for text, at in sampled),
        tokenizers.trainers.BpeTrainer(
            vocab_size=size - 1, initial_alphabet=BYTE_ALPHABET, show_progress=False
        ),
    )
    model = json.loads(learner.to_str())["model"]
    ids = {**model["vocab"], END_OF_TEXT: len(model["vocab"])}
    merges = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    return {"vocab.json": json.dumps(ids).encode(), "merges.txt": "\n".join(merges).encode()}
