"""A fused PyTorch operator whose kernels are written with cube."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import _kernels

__all__ = ["checked", "gated_rms_norm", "reference"]


def gated_rms_norm(x: Tensor, gate: Tensor, weight: Tensor, epsilon: float = 1e-5) -> Tensor:
    """Normalizes `x * silu(gate)` along its last axis and scales it by `weight`, in float32 or float64."""
    if x.dim() == 0 or x.shape != gate.shape:
        raise ValueError(f"x and gate must have one shape with at least one axis, not {x.shape} and {gate.shape}")
    if x.dim() == 2:
        return _forward_operator(x, gate, weight, epsilon)
    matrix = (x.shape[:-1].numel(), x.shape[-1])
    return _forward_operator(x.reshape(matrix), gate.reshape(matrix), weight, epsilon).view(x.shape)


def reference(x: Tensor, gate: Tensor, weight: Tensor, epsilon: float = 1e-5) -> Tensor:
    """The same in plain PyTorch."""
    return torch.nn.functional.rms_norm(x * torch.nn.functional.silu(gate), weight.shape, weight, epsilon)


@contextmanager
def checked(device: str = "check") -> Iterator[None]:
    """Runs the kernels for CPU tensors on cube's interpreter, which raises an error for a race."""
    previous = _kernels.set_host_device(device)
    try:
        yield
    finally:
        _kernels.set_host_device(previous)


def _empty_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _forward(x: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    y = _empty_like(x)
    _kernels.forward(x, gate, weight, epsilon, y)
    return y


def _backward(d_y: Tensor, x: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    d_x, d_gate = _empty_like(x), _empty_like(x)
    d_weights = _kernels.backward(d_y, x, gate, weight, epsilon, d_x, d_gate)
    return d_x, d_gate, d_weights.sum(0)


def _register(name: str, function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Makes an operator. torch.compile traces `fake`, which gives only the results' shapes, strides and types.

    `torch.library.custom_op` would do too, but adds more Python code to each call.
    """
    qualified = f"cube_torch::{name}"
    # cube's work cannot be captured by another library's CUDA graph, so torch.compile must leave it out of one.
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
    torch.library.define(qualified, torch.library.infer_schema(function, mutates_args=()), tags=tags)
    torch.library.impl(qualified, ("cpu", "cuda"), function)
    torch.library.register_fake(qualified, fake)
    return getattr(torch.ops.cube_torch, name).default


_forward_operator = _register("gated_rms_norm", _forward, lambda x, gate, weight, epsilon: _empty_like(x))
_backward_operator = _register(
    "gated_rms_norm_backward",
    _backward,
    lambda d_y, x, gate, weight, epsilon: (_empty_like(x), _empty_like(x), _empty_like(weight)),
)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, float], output: Tensor) -> None:
    *tensors, ctx.epsilon = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_operator(d_y, *ctx.saved_tensors, ctx.epsilon), None


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError("gated_rms_norm has no second derivative. Use cube_torch.reference for one")


torch.library.register_autograd(_forward_operator, _gradients, setup_context=_save_inputs)
torch.library.register_autograd(_backward_operator, _refuse_second_derivative)
