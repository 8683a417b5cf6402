"""Reads every format of checkpoint as one `Checkpoint`, and writes Hugging Face folders."""
