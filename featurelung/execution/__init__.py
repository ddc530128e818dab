"""The cache, and parallel runs over images."""
