"""A whole run of training, from a user's files to a folder with a model."""
