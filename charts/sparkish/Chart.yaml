apiVersion: v2
name: sparkish
description: Runs PySpark programs on Kubernetes, without the JVM
type: application
version: 0.1.0
appVersion: "0.1.0"
# The CRD's rules use CEL's quantities and optional fields, and app pods use native sidecars.
kubeVersion: ">=1.30.0-0"
