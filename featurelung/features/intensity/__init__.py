"""First-order statistics and densitometry."""
