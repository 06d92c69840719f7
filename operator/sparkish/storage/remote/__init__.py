"""File systems behind fsspec: S3, other object stores, HDFS, FTP and HTTP. Imported on first use."""
