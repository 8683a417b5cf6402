"""What stands behind the model's scoring methods."""
