"""Users' texts and tables: reading them, and writing tables of results."""
