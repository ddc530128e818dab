"""IBSI's six texture matrices."""
