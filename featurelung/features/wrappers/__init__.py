"""Transformers that correct or thin out an extractor's rows."""
