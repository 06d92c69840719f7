"""Resolution of expressions. `resolver.py` selects the module for each kind of syntax node."""
