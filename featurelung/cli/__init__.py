"""The featurelung command."""
