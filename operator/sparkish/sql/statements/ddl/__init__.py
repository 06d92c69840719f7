"""Runs the statements that define and describe databases, tables and views."""
