"""Access to apps on a Kubernetes cluster: API requests, watches, logs, port forwarding and status."""
