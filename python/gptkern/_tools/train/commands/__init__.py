"""The commands that train a model, and apply a classifier."""
