"""Training pairs, and what a `Trainer` holds, runs and saves."""
