#!/usr/bin/env python3
"""Checks that the sorts, scans, histograms, sparse products and transforms of `ops` agree with NumPy and SciPy."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft
import scipy.sparse

Array = Any
# The name of each comparison, and whether it holds.
Results = Iterator[tuple[str, bool]]

# Both zeros, both infinities, NaNs of both signs and with a payload, and the smallest and the largest numbers.
SPECIALS = np.array(
    [sign | bits for sign in (0, 1 << 31) for bits in (0, 1, 0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0x7FC00123)], np.uint32
).view(np.float32)
# More than a tile of any op, and than one thread sorts.
LONG = 150_001

random = np.random.default_rng(0)


class Ops:
    def __init__(self, program: Path) -> None:
        self.program = program

    def __call__(self, name: str, inputs: list[Array], like: list[Array], numbers: Sequence[int] = ()) -> list[Array]:
        """Gives the outputs of an op, which have the shapes and types of `like`."""
        arrays = inputs + [np.full_like(array, 77) for array in like]
        request = b"".join(np.array([a.ndim, *a.shape], np.uint64).tobytes() + a.tobytes() for a in arrays)
        done = subprocess.run([self.program, name, *map(str, numbers)], input=request, capture_output=True)
        if done.returncode != 0:
            sys.exit(f"{name}: {done.stderr.decode()}")
        starts = np.cumsum([0] + [array.nbytes for array in arrays])[len(inputs) : -1]
        return [
            np.frombuffer(done.stdout, array.dtype, array.size, start).reshape(array.shape)
            for array, start in zip(like, starts, strict=True)
        ]

    def gives(self, name: str, inputs: list[Array], expected: list[Array], numbers: Sequence[int] = ()) -> bool:
        """Whether the outputs have exactly the expected bits."""
        return all(map(same_bits, self(name, inputs, expected, numbers), expected))


def same_bits(a: Array, b: Array) -> bool:
    return bool(a.tobytes() == b.tobytes())


def same_numbers(a: Array, b: Array) -> bool:
    """The bits of a computed NaN are unspecified, and so is the sign of a zero that a sum or a maximum gives."""
    return bool(np.array_equal(a, b, equal_nan=True))


def awkward_floats(*shape: int) -> Array:
    """Normal numbers, of which a third are rounded so that they tie, and a tenth are replaced by special ones."""
    x, kind = random.standard_normal(shape, np.float32), random.random(shape)
    return np.where(kind < 0.1, random.choice(SPECIALS, shape), np.where(kind < 0.43, np.round(4 * x), x))


def summands(*shape: int) -> Array:
    """Small whole numbers, whose sums are exact in any order, and in the second half a few that are not finite."""
    x = random.integers(-8, 9, shape).astype(np.float32)
    x.flat[np.sort(random.integers(x.size // 2, x.size, 6))] = [np.inf, np.inf, -np.inf, np.nan, -np.inf, np.inf]
    return x


def uneven_offsets(count: int) -> Array:
    """Segments of all sizes: empty ones, short ones, and one with over half of the elements."""
    cuts = np.geomspace(1, count // 2, 300) * random.random(300)
    return np.sort(np.concatenate([[0, count, count], cuts])).astype(np.int32)


def sorts(ops: Ops) -> Results:
    for shape, axis, descending in [((LONG,), 0, 0), ((3, 5000), 1, 0), ((37, 100), 0, 0), ((21, 300), -1, 1)]:
        keys = awkward_floats(*shape)
        # NumPy has no descending sort. Negating the keys leaves NaN last, and ties in their order.
        order = np.argsort(-keys if descending else keys, axis, kind="stable")
        expected = np.take_along_axis(keys, order, axis) if descending else np.sort(keys, axis, kind="stable")
        yield f"sort of {shape}", ops.gives("sort", [keys], [expected], [axis, descending])
        yield f"argsort of {shape}", ops.gives("argsort", [keys], [order.astype(np.uint32)], [axis, descending])

    keys, values, offsets = awkward_floats(LONG), random.integers(0, 1 << 32, LONG, np.uint32), uneven_offsets(LONG)
    order = np.lexsort([keys, np.repeat(np.arange(offsets.size - 1), np.diff(offsets))])
    yield "sort of pairs by segments", ops.gives("sort_segments", [offsets, keys, values], [keys[order], values[order]])

    table, queries = np.sort(keys), awkward_floats(50, 60)
    for right, found in enumerate([table.searchsorted(queries, "left"), table.searchsorted(queries, "right")]):
        yield f"searchsorted, {right=}", ops.gives("searchsorted", [table, queries], [found.astype(np.uint32)], [right])


def scans(ops: Ops) -> Results:
    for shape, axis in [((LONG,), 0), ((70, 301), 0), ((70, 301), 1)]:
        x = summands(*shape)
        yield f"cumsum of {shape} along {axis}", same_numbers(ops("inclusive_sum", [x], [x], [axis])[0], x.cumsum(axis))

    x, offsets = awkward_floats(LONG), uneven_offsets(LONG)
    expected = np.concatenate([np.fmax.accumulate(segment) for segment in np.split(x, offsets)])
    yield "running maximum by segments", same_numbers(ops("max_of_segments", [offsets, x], [x])[0], expected)


def runs(ops: Ops) -> Results:
    keys = np.sort(awkward_floats(LONG), kind="stable")
    # With `return_index`, NumPy gives the first of equal keys, which decides the sign of the zero.
    distinct, starts = np.unique(keys, return_index=True, equal_nan=False)
    count = np.array([distinct.size], np.uint32)
    yield "unique", ops.gives("unique", [keys], [distinct, count])

    values = summands(LONG)
    run_keys, sums, found = ops("sum_by_key", [keys, values], [distinct, distinct, count])
    yield "the keys of sum_by_key", same_bits(run_keys, distinct) and same_bits(found, count)
    yield "the sums of sum_by_key", same_numbers(sums, np.add.reduceat(values, starts))


def histograms(ops: Ops) -> Results:
    def agrees(x: Array, lower: int, upper: int, bins: int) -> bool:
        # NumPy's last bin includes its upper end, and cube's does not.
        expected = np.histogram(x[x != upper].astype(np.float64), bins, (lower, upper))[0]
        return ops.gives(f"histogram_{x.dtype}", [x], [expected.astype(np.uint32)], [lower, upper])

    # Eighths lie on an edge or well away from it. Only at the two ends must the nearest floats fall on the right side.
    ends = np.nextafter(np.array([1, 1, 9, 9], np.float32), np.array([0, 10, 0, 10], np.float32))
    eighths = (random.integers(-8, 88, LONG) / 8).astype(np.float32)
    yield "histogram of floats", agrees(np.concatenate([eighths, ends, SPECIALS]), 1, 9, 32)
    yield "histogram from zero", agrees(np.concatenate([eighths, SPECIALS]), 0, 8, 16)
    whole = np.concatenate([random.integers(-60, 1000, LONG), [-(1 << 31), (1 << 31) - 1]]).astype(np.int32)
    for bins in (7, 100, 4096):
        yield f"histogram of integers in {bins} bins", agrees(whole, -50, 950, bins)


def sparse_products(ops: Ops) -> Results:
    offsets, columns = uneven_offsets(LONG), random.integers(0, 5000, LONG, np.int32)
    values, x = random.integers(-4, 5, LONG).astype(np.float32), summands(5000)
    expected = scipy.sparse.csr_array((values, columns, offsets), (offsets.size - 1, x.size)) @ x
    yield "spmv", same_numbers(ops("spmv", [offsets, columns, values, x], [expected])[0], expected)


def transforms(ops: Ops) -> Results:
    def agrees(name: str, peer: Callable[..., Array], x: Array, axes: list[int]) -> bool:
        """Signals that hold a NaN or an infinity must give no finite point, and must not disturb the others."""
        expected = peer(x.astype(np.promote_types(x.dtype, np.float64)), axes=axes)
        got = ops(name, [x], [expected.astype(np.float32 if name == "irfft" else np.complex64)], axes)[0]
        finite = np.isfinite(expected)
        error = np.linalg.norm((got - expected)[finite]) / np.linalg.norm(expected[finite])
        return same_numbers(np.isfinite(got), finite) and bool(error < 4 * np.finfo(np.float32).eps)

    def signals(*shape: int) -> Array:
        x = random.standard_normal((*shape, 2), np.float32)
        x[1].flat[2], x[3].flat[4] = np.nan, np.inf
        return x.view(np.complex64)[..., 0]

    for shape, axes in [((9, 60), [-1]), ((5, 37), [1]), ((5, 6, 16), [1, 2])]:
        yield f"fft of {shape}", agrees("fft", scipy.fft.fftn, signals(*shape), axes)
        yield f"ifft of {shape}", agrees("ifft", scipy.fft.ifftn, signals(*shape), axes)
    yield "rfft", agrees("rfft", scipy.fft.rfftn, signals(9, 120).real, [-1])
    yield "irfft", agrees("irfft", scipy.fft.irfftn, signals(9, 61), [-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="such as build/tests/call_op")
    ops = Ops(parser.parse_args().program)
    np.seterr(invalid="ignore")
    differences = 0
    for family in (sorts, scans, runs, histograms, sparse_products, transforms):
        for name, holds in family(ops):
            print(f"{name}: {'agrees' if holds else 'DIFFERS'}", flush=True)
            differences += not holds
    sys.exit(differences != 0)


if __name__ == "__main__":
    main()
