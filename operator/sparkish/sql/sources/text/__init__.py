"""The formats whose files are text: CSV, JSON and plain lines."""
