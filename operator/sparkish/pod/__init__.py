"""The entry points of driver and executor pods, and the configuration that the operator passes to them."""
