"""The manual's tables of figures, which are made from stored results."""
