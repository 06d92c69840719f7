"""The control loop: the work queue, the per-app reconciler, and its status and plan decisions."""
