"""What Iceberg's procedures do: moving branches, compacting files, and deleting those that are unused."""
