"""A s3 service on loopback."""
