"""Handles SparkishApp manifests without a cluster: loading, validation, and conversion to and from conf."""
