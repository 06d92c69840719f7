"""DuckDB SQL text from resolved trees."""
