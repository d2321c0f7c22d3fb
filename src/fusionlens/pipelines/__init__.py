"""Kedro wiring: one folder a pipeline. A node is a few lines that call the library."""
