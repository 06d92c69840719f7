"""The operations that reorganize the files of a Delta table, or make a table of existing files."""
