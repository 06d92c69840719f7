"""Resolution of names, types, implicit casts and output column names."""
