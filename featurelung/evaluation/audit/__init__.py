"""Checks for the ways in which a score can be high for the wrong reason."""
