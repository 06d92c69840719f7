"""Converts the objects of Kubeflow's Spark operator (`sparkoperator.k8s.io/v1beta2`) to Sparkish's."""
