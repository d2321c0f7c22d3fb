"""From a note to features: its sentences, its common words, and a frozen language model."""
