"""Reads every format of checkpoint as one `Checkpoint`, and writes Hugging Face folders."""

from gptkern._checkpoints.conversion import convert
from gptkern._checkpoints.loading import load_weights
from gptkern._checkpoints.tokenizers import load_tokenizer

__all__ = ["convert", "load_tokenizer", "load_weights"]
