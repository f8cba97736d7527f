"""Made-up metrics for examples and trials."""

import numpy as np
import pyarrow as pa

from sortsplit.errors import ArgumentError

_GAUGES = ["cpu", "memory_used", "disk_used", "load", "queue_depth"]
_COUNTERS = ["requests_total", "errors_total", "bytes_in_total", "bytes_out_total", "gc_total"]
_SERVICES = ["web", "api", "auth", "cart", "search", "db"]
_REGIONS = ["eu-west", "us-east", "us-west"]
_START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
_INTERVAL_MS = 15_000


def sample_metrics(rows: int = 200_000, *, hosts: int = 100, seed: int = 0) -> pa.Table:
    """Ten metrics of each of ``hosts`` hosts, scraped every 15 s from 2026-01-01, in arrival order.

    The columns are ``metric_name``, ``service``, ``env``, ``datacenter``, ``region``, ``host``,
    ``timestamp`` and ``value``. The same arguments give the same table.
    """
    for name, count, least in (("rows", rows, 0), ("hosts", hosts, 1), ("seed", seed, 0)):
        if not isinstance(count, int | np.integer) or not least <= count < 2**63:
            raise ArgumentError(f"{name}={count!r} cannot be used; give an integer from {least}")
    rows, hosts, random = int(rows), int(hosts), np.random.default_rng(seed)
    metrics = _GAUGES + _COUNTERS
    series = hosts * len(metrics)
    scrapes = -(-rows // series)
    host, metric = np.divmod(np.arange(series), len(metrics))
    region = random.integers(len(_REGIONS), size=hosts)
    labels = {
        "metric_name": (metrics, metric),
        "service": (_SERVICES, host % len(_SERVICES)),
        "env": (["prod", "staging"], (random.random(hosts) < 0.2).astype(int)[host]),
        "datacenter": ([f"{r}-{n}" for r in _REGIONS for n in (1, 2)], 2 * region[host] + host % 2),
        "region": (_REGIONS, region[host]),
        "host": ([f"{_SERVICES[n % len(_SERVICES)]}-{n:03}" for n in range(hosts)], host),
    }
    drift = random.normal(0, 0.4, (scrapes, series)).cumsum(axis=0)
    gauges = np.abs(random.uniform(5, 95, series) + drift).round(1)
    counters = random.poisson(random.exponential(20, series), (scrapes, series)).cumsum(axis=0)
    offsets = np.sort(random.integers(_INTERVAL_MS, size=hosts))[host]
    times = _START_MS + _INTERVAL_MS * np.arange(scrapes)[:, None] + offsets
    columns = {
        name: pa.array(texts).take(np.tile(codes, scrapes)[:rows])
        for name, (texts, codes) in labels.items()
    }
    return pa.table(
        {
            **columns,
            "timestamp": pa.array(times.ravel()[:rows], pa.timestamp("ms", "UTC")),
            "value": pa.array(np.where(metric < len(_GAUGES), gauges, counters).ravel()[:rows]),
        }
    )
