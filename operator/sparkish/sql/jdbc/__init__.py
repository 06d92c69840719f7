"""The `jdbc` format: reads and writes tables of PostgreSQL, MySQL, MariaDB and SQLite."""
