"""Admission of apps that compete for a ResourceQuota or for node capacity."""
