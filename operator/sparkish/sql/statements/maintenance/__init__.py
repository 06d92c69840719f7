"""Runs Delta's maintenance statements."""
