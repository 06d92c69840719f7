"""The Kubernetes operator, which reconciles SparkishApp objects.

A reconcile derives the app's next status from an `AppSnapshot` (`reconcile.lifecycle`), writes that status,
and only then creates and deletes child objects (`reconcile.plan`). Both decisions are pure functions, so an
operator restart is just one more reconcile.

An *attempt* is one run of the app's script. An *agent* pod is an executor or a node data server, which has no
task slots and serves the files in `spec.nodeData` from its node.

Each subpackage imports only from those listed after it:

- `reconcile`: the work queue, the reconciler and its decisions.
- `admission` and `gateway`: queueing for capacity, and the server to which pods connect.
- `resources`: the manifests of child objects.
- `state`: the observed state of one app, and the diagnoses derived from it.
- `kube`: the API client, the informer and its cache.
- `types`: the SparkishApp API types and the decoded Kubernetes objects.
"""
