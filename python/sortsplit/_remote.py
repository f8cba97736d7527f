"""remote."""

__all__: list[str] = []
