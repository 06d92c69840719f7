"""Progress of running stages on standard error."""
