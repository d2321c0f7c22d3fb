"""Cut a user's model at its fusion layer, without changing it."""
