"""The services that know each table's current metadata file, and that replace it atomically."""
