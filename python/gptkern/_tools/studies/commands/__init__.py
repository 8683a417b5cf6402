"""The commands that score a table or a text."""
