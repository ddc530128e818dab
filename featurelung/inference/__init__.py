"""Fitting, reading and running a user's pipeline, whatever it is made of."""
