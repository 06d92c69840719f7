"""What differs between databases: SQL syntax, column types, and the transfer of rows."""
