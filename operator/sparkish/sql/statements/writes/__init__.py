"""Writes the rows of a query to a table: `INSERT`, `CREATE TABLE AS SELECT` and the DataFrame writers."""
