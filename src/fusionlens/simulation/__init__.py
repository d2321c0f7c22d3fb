"""Simulated data: problems with known answers, and stand-ins for raw files."""
