"""CSV and JSON records: their options, parsing and formatting, for file formats and for SQL functions."""
