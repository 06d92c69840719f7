"""Apache Iceberg tables. `pyiceberg` parses and serializes their metadata, and tasks read and write data."""
