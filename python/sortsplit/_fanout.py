"""fanout."""

__all__: list[str] = []
