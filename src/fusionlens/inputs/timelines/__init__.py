"""What `kind: series` is made of: its readings, their summaries, and their grid."""
