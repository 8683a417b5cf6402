"""A model in the engine, and what the engine found on this machine."""
