"""A training step's speed and memory, beside PyTorch's."""
