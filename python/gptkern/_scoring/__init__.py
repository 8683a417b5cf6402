"""What stands behind the model's scoring methods and the scoring commands. Private."""

__all__: list[str] = []
