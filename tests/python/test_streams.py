"""The order of cube's work and the caller's on `cuda`. It needs the simulator, which runs the newest work first.

No array library runs there. So these tests stand in for one, with the driver's own calls.
"""

# mypy: allow-untyped-decorators

import ctypes
import os
from collections.abc import Iterator
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

import fixtures
import numpy as np
import pytest
import torch
from cube_torch import _kernels

if "simgpu" not in os.environ.get("LD_LIBRARY_PATH", ""):
    pytest.skip("it needs the PTX simulator", allow_module_level=True)

driver = ctypes.CDLL("libcuda.so.1")
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
CUDA, FLOAT, NON_BLOCKING, NOT_READY = 2, 2, 1, 600


def call(function: str, *arguments: Any) -> None:
    assert getattr(driver, function)(*arguments) == 0, function


def create(function: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    call(function, byref(made), *arguments)
    return made


class Managed(Structure):
    """DLManagedTensorVersioned."""

    _fields_ = [
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Caller:
    """The state of an array library: a current stream that nothing orders with others."""

    stream = c_void_p()

    @classmethod
    def read(cls, tensor: Managed) -> Any:
        values = np.empty(tensor.shape[: tensor.ndim], np.float32)
        call("cuMemcpyDtoHAsync_v2", c_void_p(values.ctypes.data), c_void_p(tensor.data), values.nbytes, cls.stream)
        call("cuStreamSynchronize", cls.stream)
        return values


@pytest.fixture(params=["a stream", "the legacy stream"], autouse=True)
def current_stream(request: pytest.FixtureRequest) -> Iterator[None]:
    call("cuInit", 0)
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", 0))
    Caller.stream = create("cuStreamCreate", NON_BLOCKING) if request.param == "a stream" else c_void_p()
    yield
    call("cuCtxSynchronize")


class ProtocolArray:
    """As CuPy's and JAX's arrays do, it offers `__dlpack__`. The upload of its values is still queued."""

    alive: list["ProtocolArray"] = []  # It has no deleter.

    def __init__(self, values: Any) -> None:
        values = np.asarray(values, np.float32)
        data, pinned = create("cuMemAlloc_v2", values.nbytes), create("cuMemHostAlloc", values.nbytes, 0)
        ctypes.memmove(pinned, values.tobytes(), values.nbytes)
        call("cuMemcpyHtoDAsync_v2", data, pinned, values.nbytes, Caller.stream)
        shape = (c_int64 * values.ndim)(*values.shape)
        self.tensor = Managed((1, 0), None, None, 0, data, (CUDA, 0), values.ndim, FLOAT, 32, 1, shape)
        self.alive.append(self)

    def __dlpack__(self, stream: int, max_version: tuple[int, int]) -> Any:
        assert stream > 0
        event = create("cuEventCreate", 0)
        call("cuEventRecord", event, Caller.stream)
        call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor_versioned", None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, 0


def from_python(array: Any, out: Any) -> int:
    out[0] = ctypes.addressof(array.tensor)
    return 0


def to_python(tensor: Any, out: Any) -> int:
    ctypes.pythonapi.Py_IncRef(py_object(result := tensor.contents))
    out[0] = id(result)
    return 0


def get_stream(device_type: int, device_id: int, out: Any) -> int:
    out[0] = Caller.stream
    return 0


class ExchangeApi(Structure):
    """DLPackExchangeAPI."""

    _fields_ = [
        ("version", c_uint32 * 2),
        ("older_api", c_void_p),
        ("allocate", c_void_p),
        ("from_python", FromPython := CFUNCTYPE(c_int, py_object, POINTER(c_void_p))),
        ("to_python", ToPython := CFUNCTYPE(c_int, POINTER(Managed), POINTER(c_void_p))),
        ("borrow_from_python", c_void_p),
        ("current_stream", GetStream := CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))),
    ]


API_NAME = b"dlpack_exchange_api"  # A capsule does not copy its name.
API = ExchangeApi(
    (1, 3),
    None,
    None,
    ExchangeApi.FromPython(from_python),
    ExchangeApi.ToPython(to_python),
    None,
    ExchangeApi.GetStream(get_stream),
)


def exchange_array(values: Any) -> Any:
    """As PyTorch's tensors do, it offers the table of C functions, which order nothing."""
    array, source = torch.empty(0).as_subclass(ExchangeTensor), ProtocolArray(values)
    vars(array).update(tensor=source.tensor, __dlpack__=source.__dlpack__, __dlpack_device__=source.__dlpack_device__)
    return array


ExchangeTensor: Any = type(
    "ExchangeTensor", (torch.Tensor,), {"__dlpack_c_exchange_api__": new_capsule(ctypes.addressof(API), API_NAME, None)}
)

with_each_library = pytest.mark.parametrize("array", [ProtocolArray, exchange_array])


@with_each_library
@pytest.mark.parametrize("function", ["increment", "increment_elsewhere"])
def test_a_call_lies_between_the_callers_earlier_and_later_work(function: str, array: Any) -> None:
    x = array([1, 2])
    for _ in range(3):
        getattr(fixtures, function)(x)
    assert Caller.read(x.tensor).tolist() == [4, 5]
    assert fixtures.device_of(x) == "cuda:0"


@with_each_library
@pytest.mark.parametrize("other", [ProtocolArray, exchange_array])
def test_libraries_may_be_mixed(array: Any, other: Any) -> None:
    x, out = array([[1, 2]]), other([[0, 0]])
    fixtures.scale(x, 3, out)
    assert Caller.read(out.tensor).tolist() == [[3, 6]]


def test_on_pytorchs_stream_a_call_neither_waits_nor_holds_the_tensor() -> None:
    x = exchange_array([1])
    assert fixtures.stream_of(x) == (Caller.stream.value or 0)
    fixtures.increment(x)  # It loads the kernel, which may wait.

    released: list[int] = []
    deleter = CFUNCTYPE(None, c_void_p)(released.append)
    x.tensor.deleter = ctypes.cast(deleter, c_void_p)
    fixtures.increment(x)
    assert released == [ctypes.addressof(x.tensor)]
    assert driver.cuStreamQuery(Caller.stream) == NOT_READY


def test_a_stream_that_is_being_captured_is_refused() -> None:
    Caller.stream = create("cuStreamCreate", NON_BLOCKING)
    x, graph = exchange_array([1]), c_void_p()
    fixtures.increment(x)
    call("cuStreamBeginCapture_v2", Caller.stream, 0)
    with pytest.raises(RuntimeError, match="captur"):
        fixtures.increment(x)
    call("cuStreamEndCapture", Caller.stream, byref(graph))
    assert Caller.read(x.tensor).tolist() == [2]


def test_a_result_is_ready_on_pytorchs_stream() -> None:
    result = fixtures.scaled(exchange_array([[1, 2]]))
    assert (list(result.device), Caller.read(result).tolist()) == ([CUDA, 0], [[2, 4]])
    CFUNCTYPE(None, POINTER(Managed))(result.deleter)(result)


def test_a_result_for_another_library_can_be_passed_on() -> None:
    out = ProtocolArray([[0, 0]])
    result = fixtures.scaled(ProtocolArray([[1, 2]]))
    assert result.__dlpack_device__() == (CUDA, 0)
    fixtures.scale(result, 5, out)
    assert Caller.read(out.tensor).tolist() == [[10, 20]]


@with_each_library
def test_a_failed_launch_raises_in_its_own_call(array: Any) -> None:
    with pytest.raises(IndexError, match='in kernel "scale"'):
        fixtures.scale(array([[1, 2]]), 2, array([[0]]))
    with pytest.raises(AssertionError, match="it must be positive"):
        fixtures.expect_positive(array([-1]))
    assert fixtures.expect_positive(array([1])) is None


def test_the_samples_kernels_agree_with_the_host() -> None:
    def run(array: Any) -> list[Any]:
        random = np.random.default_rng(0)
        x, gate, d_y, y, d_x, d_gate = (array(random.standard_normal((3, 96), np.float32)) for _ in range(6))
        weight = array(random.standard_normal(96, np.float32))
        _kernels.forward(x, gate, weight, 1e-5, y)
        return [y, d_x, d_gate, _kernels.backward(d_y, x, gate, weight, 1e-5, d_x, d_gate)]

    *outputs, d_weights = run(exchange_array)
    results = [*(Caller.read(out.tensor) for out in outputs), Caller.read(d_weights)]
    for result, expected in zip(results, run(np.asarray), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
