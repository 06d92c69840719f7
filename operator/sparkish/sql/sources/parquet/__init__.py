"""The Parquet format: footers, schemas, statistics, reading and writing."""
