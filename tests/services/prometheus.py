"""A prometheus service on loopback."""
