"""Made-up metrics for the tests of the study."""

import numpy as np
import pyarrow as pa

START_MS = 1_700_006_400_000  # 2023-11-15T00:00:00Z


def scrapes(points, seed=0, step_secs=15, **tags):
    """Every combination of tags, in scrape order. Series that share the last tag look alike."""
    rng = np.random.default_rng(seed)
    codes = np.indices(tuple(tags.values())).reshape(len(tags), -1)
    series = codes.shape[1]
    levels = rng.integers(10**6, size=(1, codes[-1].max() + 1))[:, codes[-1]]
    walks = rng.integers(-2, 3, size=(points, series)).cumsum(axis=0) * (codes[0] % 3)
    columns = {
        name: pa.array([f"{name[0]}{n}" for n in range(count)]).take(np.tile(of_series, points))
        for (name, count), of_series in zip(tags.items(), codes, strict=True)
    }
    times = START_MS + np.arange(points).repeat(series) * step_secs * 1000
    columns["timestamp"] = pa.array(times, pa.timestamp("ms"))
    return pa.table({**columns, "value": (levels + walks).ravel().astype(float)})
