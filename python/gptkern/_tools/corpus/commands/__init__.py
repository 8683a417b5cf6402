"""The commands that score a corpus, and filter it."""
