"""Steps that attach masks."""
