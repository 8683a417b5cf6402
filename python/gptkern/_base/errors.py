"""The package's own exceptions."""


class CheckpointError(Exception):
    """A checkpoint cannot be had or read. The message names the source and the cause."""


class NotInCheckpointError(CheckpointError, ValueError):
    """A checkpoint lacks something that an argument can supply, so either may be at fault."""
