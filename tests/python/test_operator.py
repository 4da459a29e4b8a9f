"""The operator of samples/pytorch, against plain PyTorch."""

# mypy: allow-untyped-decorators

import runpy
from collections.abc import Callable
from pathlib import Path

import cube_torch
import pytest
import torch
from cube_torch import _kernels
from torch import Tensor

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])


def inputs(shape: tuple[int, ...], device: str = "cpu", dtype: torch.dtype = torch.float32) -> list[Tensor]:
    torch.manual_seed(0)
    return [torch.randn(each, device=device, dtype=dtype, requires_grad=True) for each in (shape, shape, shape[-1:])]


def with_gradients(norm: Callable[..., Tensor], tensors: list[Tensor]) -> list[Tensor]:
    y = norm(*tensors)
    d_y = torch.arange(y.numel(), device=y.device).view(y.shape).sin().to(y.dtype)
    return [y, *torch.autograd.grad(y, tensors, d_y)]


def assert_matches_pytorch(norm: Callable[..., Tensor], tensors: list[Tensor]) -> None:
    expected = with_gradients(cube_torch.reference, [tensor.double() for tensor in tensors])
    torch.testing.assert_close(with_gradients(norm, tensors), expected, rtol=1e-4, atol=1e-5, check_dtype=False)


@on_each_device
@pytest.mark.parametrize("shape", [(37, 96), (2, 5, 96), (128,), (0, 96), (3, 1000)], ids=str)
def test_values_and_gradients(shape: tuple[int, ...], device: str) -> None:
    assert_matches_pytorch(cube_torch.gated_rms_norm, inputs(shape, device))


@on_each_device
def test_strided_and_extreme_inputs(device: str) -> None:
    x, gate, weight = inputs((96, 96), device)
    with torch.no_grad():
        gate[0, :4] = torch.tensor([-1e4, -100, 100, 1e4])
        x[:, 1] = 0
    assert_matches_pytorch(cube_torch.gated_rms_norm, [x.T, gate, weight])


@on_each_device
def test_gradcheck(device: str) -> None:
    assert torch.autograd.gradcheck(cube_torch.gated_rms_norm, inputs((11, 6), device, torch.float64))


@on_each_device
def test_opcheck(device: str) -> None:
    x, gate, weight = inputs((5, 96), device)
    operators = torch.ops.cube_torch
    detached = [tensor.detach() for tensor in (x, x, gate, weight)]
    for operator, tensors in (
        (operators.gated_rms_norm, (x, gate, weight)),
        (operators.gated_rms_norm_backward, detached),
    ):
        assert set(torch.library.opcheck(operator, (*tensors, 1e-5)).values()) == {"SUCCESS"}


@on_each_device
def test_torch_compile_takes_the_whole_graph(device: str) -> None:
    compiled = torch.compile(cube_torch.gated_rms_norm, fullgraph=True, dynamic=True)
    for shape in (2, 5, 96), (3, 7, 96):
        assert_matches_pytorch(compiled, inputs(shape, device))
    tensors = inputs((2, 5, 96), device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(*tensors), cube_torch.reference(*tensors))


@on_each_device
def test_training_reaches_the_same_loss(device: str) -> None:
    train = runpy.run_path(str(Path(__file__).parents[2] / "samples/pytorch/train.py"))["train"]
    fused, plain = train(cube_torch.gated_rms_norm, device), train(cube_torch.reference, device)
    assert fused == pytest.approx(plain, rel=1e-3)
    assert fused[-1] < fused[0] / 20


@pytest.mark.parametrize("device", ["check", "check:sm_75"])
def test_check_finds_no_race(device: str) -> None:
    with cube_torch.checked(device):
        assert_matches_pytorch(cube_torch.gated_rms_norm, inputs((14, 96)))


def test_check_finds_a_race_between_rows() -> None:
    x, gate, weight = (tensor.detach() for tensor in inputs((2, 96)))
    one_row_twice = torch.empty(96).expand(2, 96)
    with cube_torch.checked(), pytest.raises(RuntimeError, match=r"gated_rms_norm.hpp:\d+: .* a data race"):
        _kernels.forward(x, gate, weight, 1e-5, one_row_twice)


def test_a_second_derivative_is_refused() -> None:
    x, gate, weight = inputs((4, 96))
    (d_x,) = torch.autograd.grad(cube_torch.gated_rms_norm(x, gate, weight).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        d_x.sum().backward()


def test_bad_inputs() -> None:
    x, gate, weight = inputs((4, 96))
    with pytest.raises(ValueError, match="one shape"):
        cube_torch.gated_rms_norm(x, gate[:2], weight)
    with pytest.raises(ValueError, match="one shape"):
        torch.ops.cube_torch.gated_rms_norm(x, gate[:2], weight, 1e-5)
    with pytest.raises(ValueError, match="one element for each column"):
        cube_torch.gated_rms_norm(x, gate, weight[:8])
    with pytest.raises(TypeError, match="argument 'x' holds f16, not f32 or f64"):
        cube_torch.gated_rms_norm(x.half(), gate, weight)
