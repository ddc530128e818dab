"""Manifests, folders and series as lists of records; synthetic phantoms."""
