"""Scoring a corpus into a folder of parts, and filtering it by those scores."""
