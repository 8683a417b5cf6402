"""Reads every format of checkpoint as one `Checkpoint`, and writes Hugging Face folders."""

from gptkern.checkpoints.conversion import convert
from gptkern.checkpoints.loading import load_weights
from gptkern.checkpoints.tokenizers import load_tokenizer

__all__ = ["convert", "load_tokenizer", "load_weights"]
