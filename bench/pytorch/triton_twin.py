"""The operator of samples/pytorch in Triton, with each row as one block."""

# mypy: allow-untyped-decorators

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def read_row(xs: tl.tensor, gates: tl.tensor, at: tl.tensor, inside: tl.tensor, n: int, epsilon: float) -> Any:
    x, gate = tl.load(xs + at, inside, 0.0), tl.load(gates + at, inside, 0.0)
    sigmoid = 1 / (1 + tl.exp(-gate))
    gated = x * gate * sigmoid
    return x, gate, sigmoid, gated, tl.rsqrt(tl.sum(gated * gated) / n + epsilon)


@triton.jit
def forward_kernel(
    xs: tl.tensor, gates: tl.tensor, weight: tl.tensor, y: tl.tensor, n: int, epsilon: float, width: tl.constexpr
) -> None:
    columns = tl.arange(0, width)
    at, inside = tl.program_id(0) * n + columns, columns < n
    _, _, _, gated, scale = read_row(xs, gates, at, inside, n, epsilon)
    tl.store(y + at, gated * scale * tl.load(weight + columns, inside), inside)


@triton.jit
def backward_kernel(
    d_y: tl.tensor,
    xs: tl.tensor,
    gates: tl.tensor,
    weight: tl.tensor,
    d_x: tl.tensor,
    d_gate: tl.tensor,
    d_weights: tl.tensor,
    m: int,
    n: int,
    rows: int,
    epsilon: float,
    width: tl.constexpr,
) -> None:
    program, columns = tl.program_id(0), tl.arange(0, width)
    inside = columns < n
    weights, d_weight = tl.load(weight + columns, inside, 0.0), tl.zeros([width], tl.float32)
    for row in range(program * rows, tl.minimum((program + 1) * rows, m)):
        at = row * n + columns
        x, gate, sigmoid, gated, scale = read_row(xs, gates, at, inside, n, epsilon)
        normed, d_out = gated * scale, tl.load(d_y + at, inside, 0.0)
        d_weight += d_out * normed
        d_normed = d_out * weights
        d_gated = (d_normed - normed * (tl.sum(d_normed * normed) / n)) * scale
        tl.store(d_x + at, d_gated * gate * sigmoid, inside)
        tl.store(d_gate + at, d_gated * x * sigmoid * (1 + gate * (1 - sigmoid)), inside)
    tl.store(d_weights + program * n + columns, d_weight, inside)


def options(n: int) -> dict[str, int]:
    width = triton.next_power_of_2(n)
    return {"width": width, "num_warps": min(max(width // 256, 1), 16)}


@torch.library.custom_op("bench::triton", mutates_args=())
def gated_rms_norm(x: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """All tensors must be contiguous."""
    (m, n), y = x.shape, torch.empty_like(x)
    forward_kernel[(m,)](x, gate, weight, y, n, epsilon, **options(n))
    return y


@torch.library.custom_op("bench::triton_backward", mutates_args=())
def backward(d_y: Tensor, x: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    m, n = x.shape
    programs = min(m, 4 * (torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1))
    d_x, d_gate, d_weights = torch.empty_like(x), torch.empty_like(x), x.new_empty(programs, n)
    rows = triton.cdiv(m, programs)
    backward_kernel[(programs,)](d_y, x, gate, weight, d_x, d_gate, d_weights, m, n, rows, epsilon, **options(n))
    return d_x, d_gate, d_weights.sum(0)


def save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, float], output: Tensor) -> None:
    *tensors, ctx.epsilon = inputs
    ctx.save_for_backward(*tensors)


def gradients(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    return *backward(d_y, *ctx.saved_tensors, ctx.epsilon), None


gated_rms_norm.register_autograd(gradients, setup_context=save_inputs)
