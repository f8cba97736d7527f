"""A dask service on loopback."""
