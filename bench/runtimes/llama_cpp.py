"""llama.cpp through its C interface, so that the Python wrapper's overhead is not counted."""

import ctypes
import os
from pathlib import Path

import llama_cpp as llama
import numpy as np

from bench.runtimes import TokenRows, batches
from bench.runtimes.stepping import Stepping

MOST_TOKENS, MOST_ROWS = 1024, 64
# Rows that share a cache attend over all of it under a mask, which favours small batches.
BATCH_TOKENS = 128
SILENCE = llama.llama_log_callback(lambda level, text, data: None)


class LlamaCpp(Stepping):
    def __init__(self, folder: Path, dtype: str, threads: int) -> None:
        super().__init__(threads)
        llama.llama_log_set(SILENCE, ctypes.c_void_p())
        llama.llama_backend_init()
        path = folder / f"{dtype}.gguf"
        settings = llama.llama_model_default_params()
        settings.load_mode = llama.LLAMA_LOAD_MODE_NONE  # A mapped file would get no huge pages.
        self._model = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot read {path}")
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self._batch = llama.llama_batch_init(MOST_TOKENS, 0, 1)
        self._contexts: dict[tuple[int, bool], object] = {}

    def reset(self, rows: int, positions: int, scoring: bool) -> None:
        one_cache = scoring and rows > 1
        if (rows, one_cache) not in self._contexts:
            settings = llama.llama_context_default_params()
            settings.n_ctx = MOST_TOKENS if one_cache else max(MOST_TOKENS, 256 * rows)
            settings.n_seq_max, settings.kv_unified = rows, one_cache
            settings.n_batch = MOST_TOKENS
            settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
            settings.n_threads = settings.n_threads_batch = self.threads
            self._contexts[rows, one_cache] = llama.llama_init_from_model(self._model, settings)
        self._context = self._contexts[rows, one_cache]
        llama.llama_memory_clear(llama.llama_get_memory(self._context), False)

    def _decode(self, rows: TokenRows, past: int, every_row: bool) -> np.ndarray:
        batch, at = self._batch, 0
        for sequence, row in enumerate(rows):
            for position, token in enumerate(row, past):
                batch.token[at], batch.pos[at] = token, position
                batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
                batch.logits[at] = every_row or position == past + len(row) - 1
                at += 1
        batch.n_tokens = at
        if status := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        shape = at if every_row else len(rows), self._vocabulary
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape)

    def forward(self, ids: np.ndarray, past: int, every_row: bool) -> np.ndarray:
        return self._decode(ids.tolist(), past, every_row).reshape(len(ids), -1, self._vocabulary)

    def score(self, rows: TokenRows) -> list[np.ndarray]:
        """Rows lie end to end in one cache: llama.cpp needs no padding."""
        scores = {}
        for indices, _ in batches(rows, BATCH_TOKENS, most_padding=BATCH_TOKENS):
            fed = [rows[index][:-1] for index in indices]
            self.reset(1 if len(rows) == 1 else MOST_ROWS, MOST_TOKENS, scoring=True)
            targets = np.concatenate([rows[index][1:] for index in indices])
            logprobs = self.logprobs(self._decode(fed, 0, True), targets)
            pieces = np.split(logprobs, np.cumsum([len(row) for row in fed])[:-1])
            scores.update(zip(indices, pieces, strict=True))
        return [scores[index] for index in range(len(rows))]
