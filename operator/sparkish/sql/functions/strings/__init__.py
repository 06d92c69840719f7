"""Functions on strings, binary values and URLs."""
