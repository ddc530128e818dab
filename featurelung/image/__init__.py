"""The lazy record, its units, the cache and the base classes of steps."""
