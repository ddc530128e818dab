"""File formats: arrays and geometry in and out."""
