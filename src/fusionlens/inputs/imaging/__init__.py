"""Image files and image encoders."""
