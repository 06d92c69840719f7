"""DataFrame methods that are defined in terms of other relations. `dispatch.py` lists them."""
