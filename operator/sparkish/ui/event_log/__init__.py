"""The event log: its format and reader, and its writer."""
