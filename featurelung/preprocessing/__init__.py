"""Steps from image to image."""
