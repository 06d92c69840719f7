"""The functions that sources, narrow transformations and actions run on each partition."""
