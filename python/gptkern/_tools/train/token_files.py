"""nanoGPT's and llm.c's files of token ids, which may be larger than memory."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gptkern._tools.inputs.text_files import stamp

_LLMC_MAGIC, _LLMC_LLAMA_MAGIC = 20240520, 20240801
_LLMC_HEADER_BYTES = 1024
# What `digest` reads. Runs store it, so these may never change.
_PIECES, _PIECE_TOKENS = 256, 2**15
_LEAST_TO_TELL = 16  # ids, from which to tell that a file's are wider than 16 bits


def is_token_file(name: str) -> bool:
    return Path(name).suffix.lower() == ".bin"


class TokenFile:
    """Reads only the ids that are asked for, and checks them then.

    A mapping would hold a descriptor for each of a thousand shards, and kill the process if a file
    shrank.
    """

    def __init__(self, name: str, vocab_size: int) -> None:
        self.name, self._vocab_size = name, vocab_size
        self._stamp = size, _ = stamp(name)
        if size % 2:
            raise ValueError(
                f"{name} has an odd length, {size:,} bytes, but each id takes two: the one at byte "
                f"{size - 1:,} is cut short"
            )
        header = np.fromfile(name, "<i4", 3).tolist()
        if header[:1] == [_LLMC_LLAMA_MAGIC]:
            raise ValueError(f"{name} has llm.c's 32-bit ids for Llama; make it again for gpt-2")
        self._offset = _LLMC_HEADER_BYTES if header[:1] == [_LLMC_MAGIC] else 0
        self._length = max(size - self._offset, 0) // 2
        if self._offset and header[1:] != [1, self._length]:
            raise ValueError(
                f"{name} is cut short or damaged: it has {self._length:,} ids, so llm.c's header "
                f"should give version 1 and that count at byte 4, not {header[1:]}"
            )

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, part: slice) -> NDArray[np.int32]:
        start, stop, _ = part.indices(self._length)
        ids = np.fromfile(self.name, "<u2", stop - start, offset=self._offset + 2 * start)
        if stamp(self.name) != self._stamp:  # after the reading, so that no step gets new ids
            raise ValueError(
                f"{self.name} has changed since the run began; put it back as it was to go on"
            )
        if len(ids) and ids.max() >= self._vocab_size:
            index = int(np.argmax(ids >= self._vocab_size))
            raise ValueError(
                f"{self.name} has the id {ids[index]} at token {start + index} (byte "
                f"{self._offset + 2 * (start + index)}), but the model's ids end at "
                f"{self._vocab_size - 1}; was it made with another tokenizer?"
            )
        return ids.astype(np.int32)

    @cached_property
    def digest(self) -> str:
        """Checks and digests a file of up to 16 MiB, or that much from all over a larger one."""
        first = self[:_PIECE_TOKENS]
        if len(first) >= _LEAST_TO_TELL and first.any() and not first[1::2].any():
            raise ValueError(
                f"every second id at the start of {self.name} is 0, so it was saved with 32 or 64 "
                "bits an id; save it as uint16"
            )
        digest = hashlib.sha256(str(self._length).encode())
        stride = max(_PIECE_TOKENS, -(-self._length // _PIECES))
        for start in range(0, self._length, stride):
            digest.update(self[start : start + _PIECE_TOKENS].astype("<u2").data)
        return digest.hexdigest()
