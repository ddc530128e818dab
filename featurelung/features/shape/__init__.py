"""The size and form of a mask."""
