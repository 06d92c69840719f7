"""Standalone mode, a cluster manager for a few machines without Kubernetes: master, worker and backend."""
