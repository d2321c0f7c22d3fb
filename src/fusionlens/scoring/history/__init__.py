"""What `score` remembers of its batches, so that drift shows before any label arrives."""
