"""source."""

__all__: list[str] = []
