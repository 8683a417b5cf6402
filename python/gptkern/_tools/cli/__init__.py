"""What every command shares, and the commands that only run a model."""
