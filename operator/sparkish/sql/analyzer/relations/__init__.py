"""One resolver per kind of relation. Each takes the syntax node and the `Context`."""
