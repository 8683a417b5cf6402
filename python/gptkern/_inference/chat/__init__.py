"""Conversations: as ids, and with a model."""
