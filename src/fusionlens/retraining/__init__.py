"""Retraining: whether there is anything new, how a challenger compares with the champion, and the gates."""
