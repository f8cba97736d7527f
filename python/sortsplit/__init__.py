"""Sorted, self-describing Parquet splits for telemetry."""

# The public names are listed in __init__.pyi. Each is imported when it is first used, so a script
# pays only for what it calls. Reading that list waits for the first use too.


def __getattr__(name: str) -> object:
    import lazy_loader

    names = globals()
    find, _, names["__all__"] = lazy_loader.attach_stub(__name__, __file__)
    names["__getattr__"] = find
    return names[name] if name in names else find(name)


def __dir__() -> list[str]:
    import sortsplit

    return sorted({*sortsplit.__all__, *globals()})
