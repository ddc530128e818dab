"""Local patterns, filter banks and a network's pooled features."""
