"""Training: its speed beside PyTorch's, and two published runs."""
