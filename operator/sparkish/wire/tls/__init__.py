"""Certificate issuance and peer authorization for mutual TLS."""
