"""Embeds PySpark's Spark Connect client in the driver, and makes it behave as classic PySpark does."""
