# The permissions of `sparkish submit --replace`. Apply this in the namespace of the apps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparkish-submitter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparkish-submitter
rules:
  # `patch` stops the app on SIGTERM, and `delete` replaces the app of a previous try.
  - {apiGroups: [sparkish.io], resources: [sparkishapps], verbs: [create, get, watch, patch, delete]}
  # For uploaded files, and for the archived log.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Only for Argo Workflows, whose sidecar reports the step's result.
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparkish-submitter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkish-submitter}
subjects:
  - {kind: ServiceAccount, name: sparkish-submitter}
