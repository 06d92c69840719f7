"""Framing, and connections that carry framed messages."""
