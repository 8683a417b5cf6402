"""A model in the engine, and what it is asked: to generate, to score, or to show its inside."""
