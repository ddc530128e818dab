"""IBSI 2's response maps: filters whose output is measured in place of the image."""
