"""What comes next: logits, likely tokens and whole continuations."""
