"""The names that a session resolves: catalogs, databases, tables, views and registered functions."""
