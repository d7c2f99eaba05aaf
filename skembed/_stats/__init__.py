"""Mergeable summaries of columns, and the fixed encodings that are fitted from them."""
