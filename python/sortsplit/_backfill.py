"""backfill."""

__all__: list[str] = []
