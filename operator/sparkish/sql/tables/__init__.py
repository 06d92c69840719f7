"""The interfaces of tables and catalogs, and the scans and writers that Delta and Iceberg share."""
