"""Users' Python functions in queries: their plan nodes, and the code that calls them in tasks."""
