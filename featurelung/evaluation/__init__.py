"""Patient-level splits, metrics, the audit and the report."""
