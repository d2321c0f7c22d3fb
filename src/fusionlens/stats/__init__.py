"""Metrics and resampling by patient, which every question shares."""
