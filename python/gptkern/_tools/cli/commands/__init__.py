"""The commands that only run, describe or convert a model."""
