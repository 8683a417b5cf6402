"""Whole runs of `gptkern train` with its defaults, beside PyTorch."""
