"""Pure builders of the manifests of an attempt's Secret, driver Job and agent pods."""
