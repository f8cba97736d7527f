"""A postgres service on loopback."""
