"""The TLS server to which driver and agent pods connect, and the responses that it sends them."""
