"""Times NumPy on the work of bench_sort, by processor time."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

COUNT = 1 << 24


def report(name: str, work: Callable[[Any], object], keys: Any, runs: int = 3) -> None:
    times = []
    for _ in range(runs):
        own = keys.copy()
        start = time.process_time()
        work(own)
        times.append(time.process_time() - start)
    print(f"{name:32} {1e3 * min(times):8.1f} ms")


def sort_pairs(keys: Any) -> tuple[Any, Any]:
    """NumPy's way: a stable argsort and two gathers."""
    order = keys.argsort(kind="stable")
    return np.take_along_axis(keys, order, -1), np.take_along_axis(positions.reshape(keys.shape), order, -1)


positions = np.arange(COUNT, dtype=np.uint32)
random = np.random.default_rng(1)
words = random.integers(0, 1 << 32, COUNT, dtype=np.uint32)
report("u32", np.ndarray.sort, words)
for length in (16, 256, 4096):
    report(f"u32, rows of {length}", np.ndarray.sort, words.reshape(-1, length))
report("u32, below 1,000", np.ndarray.sort, words % 1000)
report("u32, sorted already", np.ndarray.sort, positions)
normal = random.standard_normal(COUNT, dtype=np.float32)
report("f32, normal", np.ndarray.sort, normal)
report("f32, normal, rows of 256", np.ndarray.sort, normal.reshape(-1, 256))
report("u64", np.ndarray.sort, random.integers(0, 1 << 64, COUNT, dtype=np.uint64))
report("u32 pairs", sort_pairs, words, runs=1)
report("u32 pairs, rows of 256", sort_pairs, words.reshape(-1, 256), runs=1)
report("u32 argsort", np.argsort, words, runs=1)
report("u32 argsort, stable", lambda keys: keys.argsort(kind="stable"), words, runs=1)
report("2^20 searches", np.sort(words).searchsorted, words[: 1 << 20])
