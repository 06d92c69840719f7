"""The SparkishApp API types, the Kubernetes objects that the operator decodes, and their labels."""
