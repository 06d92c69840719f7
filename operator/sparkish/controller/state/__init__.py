"""The observed state of one app, and pure functions that diagnose its pending and terminated pods."""
