"""Running a user's model with its safeguards, whatever it is made of."""
