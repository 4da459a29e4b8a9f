#!/usr/bin/env python3
"""Times the operator of samples/pytorch beside eager PyTorch, torch.compile and, on a GPU, Triton."""

import argparse
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

try:
    import cube_torch
    import torch
    from cube_torch import _kernels
    from torch import Tensor
except ModuleNotFoundError as error:
    print(f"SKIPPED: it needs {error.name}. `pip install samples/pytorch` brings it")
    sys.exit()

Norm = Callable[[Tensor, Tensor, Tensor, float], Tensor]
EPSILON = 1e-5


def native(x: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """The least that an operator of this signature can do: one of PyTorch's own kernels."""
    return torch.addcmul(x, gate, weight)


torch.library.custom_op("bench::custom", native, mutates_args=())
# This one is registered as the sample's is.
torch.library.define("bench::defined", torch.library.infer_schema(native, mutates_args=()))
torch.library.impl("bench::defined", ("cpu", "cuda"), native)
torch.library.register_autograd("bench::defined", lambda ctx, d_y: (None,) * 4)


def median_seconds(calls: dict[str, Callable[[], object]], device: str, rounds: int) -> dict[str, float]:
    """They take turns, in batches of about 30 ms, so that all see the same load."""
    # One thread's CPU time leaves out what other processes take.
    is_one_thread = device == "cpu" and torch.get_num_threads() == 1 and os.environ.get("CUBE_THREADS") == "1"
    clock = time.thread_time if is_one_thread else time.perf_counter

    def seconds(call: Callable[[], object], count: int) -> float:
        start = clock()
        for _ in range(count):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        return (clock() - start) / count

    for call in calls.values():
        seconds(call, 3)
    counts = {name: max(3, int(0.03 / seconds(call, 5))) for name, call in calls.items()}
    times = [{name: seconds(call, counts[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in calls}


def inputs(shape: tuple[int, int], device: str) -> list[Tensor]:
    return [torch.randn(each, device=device) for each in (shape, shape, shape[1:])]


def print_overheads(twin: Norm | None, device: str, rounds: int) -> None:
    x, gate, weight = inputs((1, 16), device)
    arguments, y = (x, gate, weight, EPSILON), torch.empty_like(x)
    calls: dict[str, Callable[[], object]] = {
        "`addcmul` in a `torch.library.custom_op`": partial(torch.ops.bench.custom.default, *arguments),
        "cube's operator": partial(torch.ops.cube_torch.gated_rms_norm.default, *arguments),
        "`addcmul`, registered as cube's operator is": partial(torch.ops.bench.defined.default, *arguments),
        "`addcmul` itself, through `torch.ops`": partial(torch.ops.aten.addcmul.default, x, gate, weight),
        "cube's function itself, with four tensors": partial(_kernels.forward, *arguments, y),
    }
    if twin:
        calls["Triton's kernel in a `custom_op`"] = partial(twin, *arguments)
    times = median_seconds(calls, device, rounds)
    baseline = next(iter(times.values()))
    print("| A call on 16 elements | µs | Time over the first's |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {1e6 * seconds:.1f} | {seconds / baseline:.2f} |")


def forward(norm: Norm, tensors: list[Tensor], d_y: Tensor) -> tuple[Tensor, ...]:
    x, gate, weight = tensors
    with torch.no_grad():
        return (norm(x, gate, weight, EPSILON),)


def both_passes(norm: Norm, tensors: list[Tensor], d_y: Tensor) -> tuple[Tensor, ...]:
    x, gate, weight = tensors
    return tuple(torch.autograd.grad(norm(x, gate, weight, EPSILON), tensors, d_y))


def print_speeds(twin: Norm | None, shapes: list[tuple[int, int]], device: str, rounds: int) -> None:
    peers: dict[str, Norm] = {
        "eager": cube_torch.reference,
        "`torch.compile`": torch.compile(cube_torch.reference, dynamic=False),
    } | ({"Triton": twin} if twin else {})
    print("| Gated RMS norm, `f32` | cube, µs | " + " | ".join(f"Speed over {name}" for name in peers) + " |")
    print("|---" * (2 + len(peers)) + "|")
    for shape in shapes:
        torch.compiler.reset()
        tensors, d_y = [tensor.requires_grad_() for tensor in inputs(shape, device)], torch.randn(shape, device=device)
        for title, work in ("forward", forward), ("forward and backward", both_passes):
            norms: dict[str, Norm] = {"cube": cube_torch.gated_rms_norm} | peers
            calls: dict[str, Callable[[], object]] = {
                name: partial(work, norm, tensors, d_y) for name, norm in norms.items()
            }
            for call in calls.values():
                torch.testing.assert_close(call(), calls["eager"](), rtol=1e-3, atol=1e-3)
            times = median_seconds(calls, device, rounds)
            ratios = " | ".join(f"{times[name] / times['cube']:.2f}" for name in peers)
            print(f"| {shape[0]} × {shape[1]}, {title} | {1e6 * times['cube']:.0f} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--quick", action="store_true", help="use one tiny size, to try the script")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print("SKIPPED: PyTorch finds no GPU")
        return

    twin = None
    if arguments.device == "cuda" and importlib.util.find_spec("triton"):
        twin = importlib.import_module("triton_twin").gated_rms_norm
    shapes = [(64, 1024), (2048, 1024), (2048, 768)] if arguments.device == "cpu" else [(16384, 4096), (16384, 768)]
    rounds = 1 if arguments.quick else 11
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}\n")
    print_overheads(twin, arguments.device, rounds)
    print()
    print_speeds(twin, [(4, 96)] if arguments.quick else shapes, arguments.device, rounds)


if __name__ == "__main__":
    main()
