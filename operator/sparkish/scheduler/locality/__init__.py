"""Data locality: preferred locations, pending tasks indexed by location, and delay scheduling."""
