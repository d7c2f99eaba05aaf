"""Text as numbers: its words, word pairs and characters, and the vectors of a ``text_encoder``."""
