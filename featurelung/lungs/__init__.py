"""The table of lung measures, its doubts and its page."""
