"""Starts a user's script, locally or in a driver pod: the `pyspark` alias, pip packages and `sys.path`."""
