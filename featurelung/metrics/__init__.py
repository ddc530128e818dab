"""Held-out predictions, their metrics and their intervals."""
