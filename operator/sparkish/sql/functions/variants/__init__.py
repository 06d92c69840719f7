"""The VARIANT type: its binary encoding, its casts and its functions, which Python evaluates row by row."""
