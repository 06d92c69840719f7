"""The status of an application, which `store.AppStatusStore` aggregates from scheduler events."""
