"""The driver's record of the map outputs and cached blocks that executors store."""
