"""Results on disk: whole or not at all, and without pickles."""
