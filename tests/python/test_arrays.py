"""<cube/python.hpp> with the arrays of NumPy, PyTorch and JAX in the host's memory."""

# mypy: allow-untyped-decorators

import gc
import os
import re
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fixtures
import jax
import numpy as np
import pytest
import torch


@pytest.fixture(params=["cpu", "check"], autouse=True)
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    previous = fixtures.set_host_device(request.param)
    yield request.param
    fixtures.set_host_device(previous)


def matrix() -> Any:
    return np.arange(12, dtype=np.float32).reshape(3, 4)


def ones(count: int = 4) -> Any:
    return np.ones(count, np.float32)


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def jax_array(values: Any) -> Any:
    return jax.device_put(values, jax.devices("cpu")[0])


class OldProducer:
    """An array of an unknown library from before DLPack 1.0."""

    def __init__(self, array: Any, place: tuple[int, int] = (1, 0)) -> None:
        self.array, self.place = array, place

    def __dlpack__(self, stream: int | None = None) -> Any:
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.place


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, OldProducer])
def test_a_kernel_writes_the_callers_memory(convert: Callable[[Any], Any], device: str) -> None:
    out = np.zeros((3, 4), np.float32)
    assert fixtures.scale(convert(matrix()), 3, convert(out)) is None
    assert np.array_equal(out, 3 * matrix())
    assert fixtures.device_of(convert(out)) == device


@pytest.mark.parametrize("view", [np.s_[:, ::2], np.s_[::-1, ::-2], np.s_[1:, 1:], np.s_[:0], np.s_[:, :0]])
def test_views_keep_their_strides(view: Any) -> None:
    out, expected = -matrix(), -matrix()
    fixtures.scale(matrix()[view].T, 2, out[view].T)
    expected[view] = 2 * matrix()[view]
    assert np.array_equal(out, expected)


def test_one_call_may_mix_libraries_and_alias_its_arguments() -> None:
    x = matrix()
    fixtures.scale(x=torch.from_numpy(x), out=x, factor=2)
    assert np.array_equal(x, 2 * matrix())


def test_the_arrays_choose_the_overload() -> None:
    x = np.array([[1 + 2**-40]])
    fixtures.scale(x, 2, x)
    assert x[0, 0] == 2 + 2**-39


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, jax_array])
def test_a_result_belongs_to_the_first_arrays_library(convert: Callable[[Any], Any]) -> None:
    x = convert(matrix())
    result = fixtures.scaled(x)
    assert type(result) is type(x)
    assert np.array_equal(result, 2 * matrix())
    assert fixtures.scaled(convert(matrix()[:0])).shape == (0, 4)


def test_a_result_for_an_unknown_library_offers_dlpack(monkeypatch: pytest.MonkeyPatch) -> None:
    assert np.array_equal(np.from_dlpack(fixtures.scaled(OldProducer(matrix()))), 2 * matrix())
    monkeypatch.setenv("CUBE_DEVICE", "cpu")
    assert torch.from_dlpack(fixtures.zeros(2)).tolist() == [0, 0]


def test_a_tuple_may_hold_arrays_and_other_values() -> None:
    new, size, old = fixtures.counted(torch.ones(2, 3))
    assert (new.tolist(), new.dtype, size, old.shape) == ([1, 2], torch.int32, 6, (6,))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32])
def test_a_round_trip_copies_nothing(dtype: torch.dtype) -> None:
    for x in torch.ones(2, 3, dtype=dtype).T, torch.ones((), dtype=dtype):
        result = fixtures.same(x)
        assert (result.data_ptr(), result.dtype, result.stride()) == (x.data_ptr(), dtype, x.stride())


def test_only_numpy_gets_negative_strides() -> None:
    assert np.array_equal(fixtures.flipped(matrix()), matrix()[::-1])
    with pytest.raises(ValueError, match="negative stride.*ops::copy"):
        fixtures.flipped(torch.ones(2))


def test_an_argument_is_released_by_the_end_of_the_call() -> None:
    x = matrix()
    references = sys.getrefcount(x)
    fixtures.scale(x, 1, x)
    for arguments in (x, 1, x.astype(np.float64)), (x, 1, read_only(matrix())), (x, 1, matrix()[:1]):
        with pytest.raises((TypeError, ValueError, IndexError)):
            fixtures.scale(*arguments)
    del arguments
    assert sys.getrefcount(x) == references


def test_a_result_keeps_the_memory_that_it_views() -> None:
    x = ones()
    original, result = weakref.ref(x), fixtures.same(x)
    del x
    gc.collect()
    assert original() is not None and result.tolist() == [1] * 4
    del result
    for _ in range(2):  # One call sees that the work has finished, and the next releases its memory.
        fixtures.device_of(ones())
    assert original() is None


def test_a_handle_that_the_function_keeps_holds_its_array() -> None:
    x = ones(5)
    original = weakref.ref(x)
    fixtures.swap_kept(x)
    del x
    assert original() is not None
    assert fixtures.swap_kept(ones()) == 5
    assert original() is None


def test_read_only_arrays_are_inputs(tmp_path: Path) -> None:
    np.save(tmp_path / "x.npy", matrix())
    for x in read_only(matrix()), np.load(tmp_path / "x.npy", mmap_mode="r"), jax_array(matrix()):
        assert np.array_equal(fixtures.scaled(x), 2 * matrix())
    out = np.zeros(4, np.float32)
    fixtures.copy(read_only(ones()), out)
    assert out.tolist() == [1] * 4


@pytest.mark.parametrize("convert", [read_only, jax_array])
@pytest.mark.parametrize(
    "write",
    [fixtures.increment, fixtures.write, fixtures.write_natively, lambda x: fixtures.copy(2 * ones(), x)],
    ids=["launch", "write", "call_native", "copy"],
)
def test_nothing_writes_a_read_only_array(write: Callable[[Any], None], convert: Callable[[Any], Any]) -> None:
    x = convert(ones())
    with pytest.raises(ValueError, match="is read-only.*Pass a writable"):
        write(x)
    assert x.tolist() == [1] * 4


def test_a_view_of_a_read_only_array_does_not_become_writable() -> None:
    with pytest.raises(ValueError, match="read-only"):
        fixtures.same(read_only(ones()))


@pytest.mark.parametrize(
    ("x", "out", "error", "message"),
    [
        (matrix().astype(np.int32), matrix(), TypeError, "argument 'x' holds i32, not f32 or f64. Convert it first"),
        (matrix(), matrix().astype(np.float64), TypeError, "argument 'out' holds f64, not f32. Convert"),
        (torch.ones(1, dtype=torch.complex64), matrix(), TypeError, "argument 'x' holds complex numbers"),
        ([[1.0]], matrix(), TypeError, "argument 'x' has the type list, which lacks __dlpack__"),
        (matrix(), OldProducer(matrix(), (2, 1)), ValueError, "argument 'out': it is on cuda:1, but the first array"),
        (OldProducer(matrix(), (8, 0)), matrix(), ValueError, "argument 'x': it is on a device of DLPack's type 8"),
        (torch.ones(1, 1, requires_grad=True), matrix(), ValueError, "argument 'x': it requires a gradient"),
        (torch.tensor([[1j]]).conj().imag, matrix(), ValueError, "argument 'x': its memory holds the negatives"),
        (np.frombuffer(bytes(5), np.float32, 1, 1), matrix(), ValueError, "must be aligned to 4 bytes"),
    ],
    ids=["dtype", "second dtype", "complex", "list", "two devices", "Metal", "gradient", "negated", "misaligned"],
)
def test_a_bad_argument_is_named(x: Any, out: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=rf"^scale\(\): .*{re.escape(message)}"):
        fixtures.scale(x, 2, out)


def test_a_buffer_needs_a_contiguous_array() -> None:
    with pytest.raises(ValueError, match="argument 1: .* Pass a contiguous copy"):
        fixtures.increment(matrix().T)


def test_a_librarys_own_refusal_reaches_the_caller() -> None:
    with pytest.raises(BufferError, match="byte order"):
        fixtures.increment(np.ones(2, ">f4"))
    for tensor in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
        with pytest.raises((BufferError, RuntimeError)):
            fixtures.increment(tensor)


def test_a_failed_launch_raises_once_and_the_array_stays_usable() -> None:
    out = np.zeros((2, 4), np.float32)
    with pytest.raises(IndexError, match=r'scale\(\): .*fixtures.cpp:\d+: in kernel "scale"'):
        fixtures.scale(matrix(), 2, out)
    out[:] = 1
    assert fixtures.scaled(out).tolist() == [[2] * 4] * 2


@pytest.mark.parametrize("then_throw", [False, True])
def test_a_failed_assertion_is_not_left_to_the_next_call(then_throw: bool) -> None:
    with pytest.raises(AssertionError, match="it must be positive"):
        fixtures.expect_positive(-ones(), then_throw)
    assert fixtures.expect_positive(ones()) is None


def test_other_exceptions_are_translated(monkeypatch: pytest.MonkeyPatch, device: str) -> None:
    with pytest.raises(IndexError, match="thrown by the function"):
        fixtures.expect_positive(ones(), then_throw=True)
    monkeypatch.setenv("CUBE_DEVICE", device)
    with pytest.raises(MemoryError, match="cannot allocate"):
        fixtures.zeros(2**50)


def test_only_check_finds_a_race(device: str) -> None:
    total = np.zeros(1, np.float32)
    if device == "check":
        with pytest.raises(RuntimeError, match='in kernel "racy_sum": a data race'):
            fixtures.racy_sum(ones(), total)
    else:
        fixtures.racy_sum(ones(), total)
        assert 1 <= total[0] <= 4


def test_each_thread_gets_only_its_own_failures() -> None:
    def count_failures(sign: int) -> int:
        failures = 0
        for _ in range(100):
            try:
                fixtures.expect_positive(sign * ones())
            except AssertionError:
                failures += 1
        return failures

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_failures, [1, -1, 1, -1])) == [0, 100, 0, 100]


def test_other_threads_run_during_a_call() -> None:
    has_returned = threading.Event()

    def keep_waking() -> None:
        while not fixtures.wake() and not has_returned.wait(0.001):
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_waking)
        was_woken = fixtures.wait_until_woken(ones())
        has_returned.set()
    assert was_woken


def test_only_a_host_device_can_be_set(device: str) -> None:
    with pytest.raises(ValueError, match="cannot run on the host's memory"):
        fixtures.set_host_device("cuda")
    with pytest.raises(RuntimeError, match="checker"):
        fixtures.set_host_device("checker")
    assert fixtures.device_of(ones()) == device


def test_the_environment_chooses_check_and_a_result_may_outlive_the_interpreter(device: str) -> None:
    program = "import fixtures, numpy; kept = fixtures.same(numpy.ones(2, 'f')); print(fixtures.device_of(kept))"
    environment = os.environ | {"CUBE_DEVICE": "check" if device == "check" else "cuda"}
    child = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (child.returncode, child.stdout, child.stderr) == (0, device + "\n", "")


def test_the_examples_of_the_guide() -> None:
    guide = (Path(__file__).parents[2] / "docs/python.md").read_text()
    examples = re.findall(r"\n```python\n(.*?)```", guide, re.DOTALL)
    assert examples
    names: dict[str, Any] = {}
    for example in examples:
        exec(example, names)
