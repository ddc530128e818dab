"""Steps from an image to a row of named numbers."""
