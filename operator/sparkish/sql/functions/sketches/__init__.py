"""Apache DataSketches summaries. Their serialized forms can be exchanged with Spark."""
