"""The executor lifecycle: registration, heartbeats, loss, decommissioning and dynamic allocation."""
