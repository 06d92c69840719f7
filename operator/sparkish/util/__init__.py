"""General-purpose helpers. They import nothing else from Sparkish."""
