#!/usr/bin/env python3
"""Times the tile samples beside their Triton twins, or ops::attention or ResNet-18 beside PyTorch's, on a GPU."""

import argparse
import importlib.util
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

try:
    import resnet
    import torch
    from torch.nn import functional
    from torch.nn.attention import SDPBackend, sdpa_kernel
except ModuleNotFoundError:
    print("SKIPPED: it needs PyTorch")
    sys.exit()

ROW_SECONDS = 90
RESNET_OPERATIONS = 3.63e9  # for one image of 224 by 224, of which a multiply-add is two
DOES_NOT_FIT = 3  # bench_tiles exits with this status

# Each side takes its best of these. They are the members of the samples' structs, ending with the stages and the units.
TILINGS: dict[str, list[tuple[int, ...]]] = {
    "matmul": [(128, 128, 64, 3, 128), (128, 128, 64, 4, 256), (128, 256, 64, 3, 256), (128, 256, 64, 4, 256)],
    "attention": [(128, 64, 2, 128), (128, 64, 3, 256), (128, 128, 2, 256)],
}


@dataclass(frozen=True)
class Problem:
    kernel: str  # as bench_tiles names it
    shape: tuple[int, int, int]  # m, n and k; or heads, tokens and d; or images, height and width
    is_causal: bool = True
    allows_tf32: bool = False  # in the peer's convolutions

    def __str__(self) -> str:
        if self.kernel == "resnet":
            return f"ResNet-18, batch of {self.shape[0]}" + (", the peer in TF32" if self.allows_tf32 else "")
        if self.kernel == "matmul":
            return "matmul, " + " × ".join(map(str, self.shape))
        heads, tokens, d = self.shape
        return f"{'causal' if self.is_causal else 'full'}, d = {d}, {tokens} tokens, {heads} heads"

    def tolerance(self) -> float:
        """Of the error's norm over the result's. Rounding to bf16 alone gives about 2e-3, and to TF32 a little less."""
        return 1e-4 if self.kernel == "resnet" and not self.allows_tf32 else 1e-2

    def operations(self) -> float:
        if self.kernel == "resnet":
            return RESNET_OPERATIONS * math.prod(self.shape) / 224**2
        if self.kernel == "matmul":
            return 2 * math.prod(self.shape)
        return (2 if self.is_causal else 4) * math.prod(self.shape) * self.shape[1]


def problems(part: str, is_quick: bool) -> list[Problem]:
    """The most important come first."""

    def shape(tokens: int, d: int) -> tuple[int, int, int]:
        # As in the FlashAttention papers, a batch has 16k tokens of 2048 features.
        return (2, 144, d) if is_quick else (16384 // tokens * 2048 // d, tokens, d)

    if part == "resnet":
        if is_quick:
            return [Problem("resnet", (2, 32, 32))]
        return [Problem("resnet", (batch, 224, 224), allows_tf32=tf32) for tf32 in (False, True) for batch in (64, 1)]
    if part == "triton":
        squares = [Problem("matmul", (size, size, size)) for size in ([144] if is_quick else [4096, 8192])]
        lengths = [4096] if is_quick else [4096, 1024, 16384]
        return squares + [Problem("attention", shape(tokens, d)) for tokens in lengths for d in (128, 64)]
    lengths = [4096] if is_quick else [4096, 1024, 16384, 2048, 8192]
    cases = [(tokens, d, is_causal) for tokens in lengths for d in (128, 64) for is_causal in (True, False)]
    return [Problem("ops::attention", shape(tokens, d), is_causal) for tokens, d, is_causal in cases]


@dataclass(frozen=True)
class Candidate:
    name: str
    seconds: Callable[[], float]  # runs a batch, and gives the time of one launch


def attend(inputs: list[torch.Tensor], is_causal: bool) -> torch.Tensor:
    q, k, v = (x[None] for x in inputs)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)[0]


def attend_with(backend: SDPBackend, inputs: list[torch.Tensor], is_causal: bool) -> torch.Tensor:
    with sdpa_kernel(backend):
        return attend(inputs, is_causal)


def median_seconds(candidates: Sequence[Candidate], rounds: int) -> list[float]:
    """They take turns, so that all see the same clocks and temperature."""
    times = [[candidate.seconds() for candidate in candidates] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


class Row:
    """Measures one problem. cube's kernels run in processes of their own, which read the inputs from `folder`."""

    def __init__(self, problem: Problem, program: Path, folder: Path, is_quick: bool) -> None:
        self.problem, self.program, self.folder = problem, program, folder
        self.batch, self.trials, self.rounds = (1, 1, 1) if is_quick else (8, 3, 9)
        self.has_gpu = torch.cuda.is_available()
        self.left_out: list[str] = []

        torch.manual_seed(0)
        self.inputs = self.make_inputs("cuda" if self.has_gpu else "cpu")
        for number, tensor in enumerate(self.inputs):
            self.save(str(number), tensor)
        self.expected = self.reference().float()

    def make_inputs(self, device: str) -> list[torch.Tensor]:
        m, n, k = self.problem.shape
        shapes = [(m, k), (k, n)] if self.problem.kernel == "matmul" else [(m, n, k)] * 3
        return [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]

    def save(self, name: str, tensor: torch.Tensor) -> None:
        tensor.view(torch.uint8).cpu().numpy().tofile(self.folder / name)

    def reference(self) -> torch.Tensor:
        if self.problem.kernel == "matmul":
            return self.inputs[0] @ self.inputs[1]
        return attend(self.inputs, self.problem.is_causal)

    def check(self, name: str, result: torch.Tensor) -> None:
        error = float((result.float() - self.expected).norm() / self.expected.norm())
        if not error < self.problem.tolerance():
            raise RuntimeError(f"the result of {name} differs from PyTorch's by {error:.2g}")

    def start_cube(self, name: str, options: tuple[int, ...], processes: ExitStack) -> Candidate | None:
        # The limit ends a kernel that hangs, even after this process has been stopped.
        limit = ["timeout", "--foreground", "--signal=KILL", ROW_SECONDS]
        command = [*limit, self.program, "run", self.folder, self.problem.kernel, *self.problem.shape, *options]
        pipe = subprocess.PIPE
        process = subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        processes.enter_context(process)
        requests, answers, errors = process.stdin, process.stdout, process.stderr
        assert requests and answers and errors

        def answer() -> str:
            if line := answers.readline():
                return line
            raise RuntimeError(f"cube's {name} ended: {errors.read()}")

        def seconds() -> float:
            print(self.batch, file=requests, flush=True)
            return float(answer())

        try:
            answer()
        except RuntimeError as error:
            if process.wait() != DOES_NOT_FIT:
                raise
            self.left_out.append(summary(error))
            return None
        bits = torch.frombuffer(bytearray((self.folder / "out").read_bytes()), dtype=self.inputs[0].dtype)
        self.check(f"cube's {name}", bits.to(self.expected.device).view(self.expected.shape))
        return Candidate(name, seconds)

    def start_peer(self, name: str, launch: Callable[[], torch.Tensor]) -> Candidate | None:
        try:
            self.check(name, launch())
        except Exception as error:  # Triton and PyTorch have many ways to refuse a kernel.
            self.left_out.append(f"{name}: {summary(error)}")
            return None
        if not self.has_gpu:
            return Candidate(name, lambda: math.nan)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(self.batch):
                launch()

        def seconds() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3 / self.batch

        return Candidate(name, seconds)

    def peers(self, may_specialize: bool) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
        if self.problem.kernel == "ops::attention":
            for name, backend in ("cuDNN", SDPBackend.CUDNN_ATTENTION), ("flash", SDPBackend.FLASH_ATTENTION):
                yield name, partial(attend_with, backend, self.inputs, self.problem.is_causal)
        else:
            yield from self.triton_twins(may_specialize)

    def triton_twins(self, may_specialize: bool) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
        import triton
        import twins

        # A kernel that makes descriptors needs memory for them.
        triton.set_allocator(lambda size, _alignment, _stream: torch.empty(size, dtype=torch.int8, device="cuda"))
        out = torch.empty_like(self.expected, dtype=torch.bfloat16)

        def launch(twin: twins.Twin) -> torch.Tensor:
            twin.launch([*self.inputs, out])
            return out

        major, minor = torch.cuda.get_device_capability()
        if not may_specialize:
            self.left_out.append("specialized warps, since an earlier row failed")
        for tiling in TILINGS[self.problem.kernel]:
            for form in twins.forms(self.problem.kernel, 10 * major + minor):
                if may_specialize or not form.is_specialized:
                    out.fill_(math.nan)
                    twin = twins.twin(self.problem.kernel, self.problem.shape, tiling, form)
                    yield f"{tiling}, {form}", partial(launch, twin)

    def fastest(self, side: str, started: list[Candidate | None]) -> Candidate:
        candidates = [candidate for candidate in started if candidate]
        if not candidates:
            raise RuntimeError(f"{side} has no kernel that runs: {self.left_out[-1]}")
        seconds = median_seconds(candidates, self.trials)
        return candidates[seconds.index(min(seconds))]

    def options(self) -> dict[str, tuple[int, ...]]:
        """cube's candidates, with their last arguments for bench_tiles."""
        if self.problem.kernel in TILINGS:
            return {str(tiling): tiling for tiling in TILINGS[self.problem.kernel]}
        return {self.problem.kernel: (int(self.problem.is_causal),)}

    def measure(self, may_specialize: bool) -> str:
        launches = self.peers(may_specialize) if self.has_gpu else [("PyTorch on the CPU, not timed", self.reference)]
        with ExitStack() as processes:
            own = self.fastest("cube", [self.start_cube(*option, processes) for option in self.options().items()])
            peer = self.fastest("the peer", [self.start_peer(*launch) for launch in launches])
            own_seconds, peer_seconds = median_seconds([own, peer], self.rounds)
        speeds = f"{1e6 * own_seconds:.1f} | {self.problem.operations() / own_seconds / 1e12:.1f}"
        peers = f"{1e6 * peer_seconds:.1f} | {peer_seconds / own_seconds:.2f}"
        return f"| {self.problem} | {speeds} | {peers} | {own.name} | {peer.name} | {'; '.join(self.left_out)} |"


class ResnetRow(Row):
    """The input is the images, channels-last. Each tensor of weights goes to a file of its name."""

    def make_inputs(self, device: str) -> list[torch.Tensor]:
        self.weights = resnet.random_weights(device)
        for name, tensor in self.weights.items():
            self.save(name, tensor)
        return [torch.randn(*self.problem.shape, 3, device=device)]

    def reference(self) -> torch.Tensor:
        weights = {name: tensor.double() for name, tensor in self.weights.items()}
        images = self.inputs[0].permute(0, 3, 1, 2).double()
        return resnet.Network(images, weights, torch.contiguous_format, is_fused=False).logits()

    def options(self) -> dict[str, tuple[int, ...]]:
        return {"the sample": ()}

    def peers(self, may_specialize: bool) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = self.problem.allows_tf32
        images = self.inputs[0].permute(0, 3, 1, 2)
        # A CUDA graph does not keep the tensors that it reads alive, so the row does.
        self.networks = {
            name + (", fused" if is_fused else ""): resnet.Network(images, self.weights, layout, is_fused)
            for name, layout in (("channels-last", torch.channels_last), ("NCHW", torch.contiguous_format))
            for is_fused in (True, False)
        }
        yield from ((name, network.logits) for name, network in self.networks.items())


def summary(error: Exception) -> str:
    return " ".join(str(error).replace("|", " ").split())[:200]


def run_in_child(name: str, work: Callable[[], str]) -> bool:
    """Prints what `work` gives, or a row that says why it failed. The caller must not have opened a GPU."""

    def report() -> None:
        # For a kernel that it cannot compile, Triton prints pages of its IR.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        try:
            print(work(), flush=True)
        except Exception as error:
            print(f"| {name} | FAILED: {summary(error)} |", flush=True)
            sys.exit(1)

    sys.stdout.flush()
    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    child.join(ROW_SECONDS)
    if child.exitcode is None:
        child.kill()
        child.join()
        print(f"| {name} | FAILED: it took over {ROW_SECONDS} s |")
    elif child.exitcode < 0:
        print(f"| {name} | FAILED: signal {-child.exitcode} |")
    return child.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="bench_tiles")
    parser.add_argument("part", choices=["attention", "triton", "resnet"])
    parser.add_argument("--quick", action="store_true", help="use tiny sizes; without a GPU, only compare the results")
    arguments = parser.parse_args()
    if arguments.part == "triton" and not importlib.util.find_spec("triton"):
        print("SKIPPED: it needs Triton")
        return
    with multiprocessing.get_context("fork").Pool(1) as pool:
        has_gpu = pool.apply(torch.cuda.is_available)
    if not has_gpu and not arguments.quick:
        print("SKIPPED: PyTorch finds no GPU")
        return

    def measure(problem: Problem, folder: str, may_specialize: bool) -> str:
        row = ResnetRow if arguments.part == "resnet" else Row
        return row(problem, arguments.program.resolve(), Path(folder), arguments.quick).measure(may_specialize)

    print(f"PyTorch {torch.__version__}", end="")
    print(f", Triton {importlib.import_module('triton').__version__}\n" if arguments.part == "triton" else "\n")
    work = "Work, in f32" if arguments.part == "resnet" else "Work, in bf16"
    print(f"| {work} | µs | TFLOP/s | Peer, µs | Speed over the peer's | cube's best | Peer's best | Left out |")
    print("|---" * 8 + "|")
    # After a failure the rows go without Triton's warp specialization, in case that is what faults.
    has_passed = True
    for problem in problems(arguments.part, arguments.quick):
        with tempfile.TemporaryDirectory() as folder:
            has_passed &= run_in_child(str(problem), partial(measure, problem, folder, has_passed))
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
