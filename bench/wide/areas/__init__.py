"""Each module here is an area, which `python -m bench wide` finds by itself."""
