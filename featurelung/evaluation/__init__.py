"""`evaluate`, which fits, scores and audits, and its result."""
