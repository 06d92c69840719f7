"""Access to the Kubernetes API: the client, the informer and its cache, the node topology, and Events."""
