"""Looking inside the forward pass."""
