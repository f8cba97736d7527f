"""Sorting tables, and writing them as splits."""

__all__: list[str] = []
