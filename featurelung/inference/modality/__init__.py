"""Which kind of image a file shows, and which kind a model is for."""
