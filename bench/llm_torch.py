#!/usr/bin/env python3
"""The peer of bench_llm: the same decode step in PyTorch, replayed as a CUDA graph."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

try:
    import torch
    from torch.nn import functional
except ModuleNotFoundError:
    print("SKIPPED: it needs PyTorch")
    sys.exit()

HEAD_SIZE = 64
DECODED = 32
CACHE_LENGTH = 48  # The fused attention kernel would pad a mask that is no multiple of 16.
EPSILON = 1e-5
ROPE_BASE = 10000
TYPES = {"bf16": torch.bfloat16, "f32": torch.float32, "f16": torch.float16}


@dataclass(frozen=True)
class Shape:
    name: str
    vocabulary: int
    layers: int
    heads: int
    kv_heads: int
    intermediate: int

    @property
    def hidden(self) -> int:
        return self.heads * HEAD_SIZE


MODELS = [
    Shape("Llama 3.2 1B", 128256, 16, 32, 8, 8192),
    Shape("SmolLM2 135M", 49152, 30, 9, 3, 1536),
]
TINY = Shape("tiny", 256, 2, 2, 1, 128)


def random_weights(rows: int, columns: int, dtype: torch.dtype) -> torch.Tensor:
    weights: torch.Tensor = torch.randn(rows, columns) * columns**-0.5
    return weights.to(dtype)


class Layer:
    """As in the sample, one product makes the queries, keys and values, and one the gates and their values."""

    def __init__(self, shape: Shape, dtype: torch.dtype) -> None:
        self.shape = shape
        self.attention_norm = torch.ones(shape.hidden, dtype=dtype)
        self.qkv = random_weights((shape.heads + 2 * shape.kv_heads) * HEAD_SIZE, shape.hidden, dtype)
        self.attention_out = random_weights(shape.hidden, shape.hidden, dtype)
        self.mlp_norm = torch.ones(shape.hidden, dtype=dtype)
        self.up = random_weights(2 * shape.intermediate, shape.hidden, dtype)
        self.down = random_weights(shape.hidden, shape.intermediate, dtype)
        self.cache = torch.zeros(1, 2 * shape.kv_heads, CACHE_LENGTH, HEAD_SIZE, dtype=dtype)

    def add_to(self, x: torch.Tensor, position: torch.Tensor, rotation: torch.Tensor, mask: torch.Tensor) -> None:
        hidden, heads, kv_heads = self.shape.hidden, self.shape.heads, self.shape.kv_heads
        normed = functional.rms_norm(x, [hidden], self.attention_norm, EPSILON)
        qkv = functional.linear(normed, self.qkv).view(-1, HEAD_SIZE)
        queries_and_keys = qkv[: heads + kv_heads]
        queries_and_keys.copy_(queries_and_keys @ rotation)
        self.cache.index_copy_(2, position, qkv[heads:].view(1, -1, 1, HEAD_SIZE))

        # The heads that share their keys go as the queries of one head, which the fused kernel takes with a mask.
        queries = qkv[:heads].view(1, kv_heads, -1, HEAD_SIZE)
        keys, values = self.cache.chunk(2, dim=1)
        attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        x.addmm_(attended.reshape(1, hidden), self.attention_out.T)

        normed = functional.rms_norm(x, [hidden], self.mlp_norm, EPSILON)
        gates, gated = functional.linear(normed, self.up).chunk(2, dim=-1)
        x.addmm_(functional.silu(gates) * gated, self.down.T)


class Decoder:
    """A Llama with tied embeddings. Its token and position stay on the device, so every step is the same work."""

    def __init__(self, shape: Shape, dtype: torch.dtype) -> None:
        self.embedding = random_weights(shape.vocabulary, shape.hidden, dtype)
        self.layers = [Layer(shape, dtype) for _ in range(shape.layers)]
        self.final_norm = torch.ones(shape.hidden, dtype=dtype)
        self.token = torch.zeros(1, dtype=torch.long)
        self.position = torch.zeros(1, dtype=torch.long)

        # A matrix for each position makes its rotation one kernel.
        frequencies = ROPE_BASE ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        angles = torch.outer(torch.arange(CACHE_LENGTH), frequencies)
        cosines, sines = angles.cos().diag_embed(), angles.sin().diag_embed()
        self.rotations = torch.cat([torch.cat([cosines, sines], 2), torch.cat([-sines, cosines], 2)], 1).to(dtype)
        self.masks = torch.full((CACHE_LENGTH, CACHE_LENGTH), -torch.inf, dtype=dtype).triu(1)

    def weight_bytes(self) -> int:
        matrices = [w for layer in self.layers for w in (layer.qkv, layer.attention_out, layer.up, layer.down)]
        return sum(w.nbytes for w in [self.embedding, *matrices])

    def step(self) -> torch.Tensor:
        """Replaces the token by the likeliest next one, and gives the logits."""
        x = functional.embedding(self.token, self.embedding)
        rotation = self.rotations.index_select(0, self.position)[0]
        mask = self.masks.index_select(0, self.position)[None, None]
        for layer in self.layers:
            layer.add_to(x, self.position, rotation, mask)
        logits = functional.linear(functional.rms_norm(x, [x.shape[1]], self.final_norm, EPSILON), self.embedding)
        torch.argmax(logits, dim=-1, out=self.token)
        self.position += 1
        return logits


def as_graph(decoder: Decoder) -> Callable[[], object]:
    # A first step off the default stream makes the libraries' handles and workspaces, which a capture cannot.
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        decoder.step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        decoder.step()
    replay: Callable[[], object] = graph.replay
    return replay


def tokens_per_second(decoder: Decoder, step: Callable[[], object]) -> float:
    """As in bench_llm, it follows a prompt of one token, and the host reads each new one."""
    decoder.position.zero_()
    step()
    decoder.token.item()
    start = time.perf_counter()
    for _ in range(DECODED):
        step()
        decoder.token.item()
    return DECODED / (time.perf_counter() - start)


def read_decode_speeds(table: Path | None) -> dict[str, float]:
    """From the rows that bench_llm has printed, by their names."""
    if table is None or not table.exists():
        return {}
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.read_text("utf-8").splitlines()]
    return {row[0]: float(row[3]) for row in rows if len(row) == 6 and row[1].isdigit()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a tiny model, on the CPU if there is no GPU")
    parser.add_argument("--beside", type=Path, metavar="FILE", help="bench_llm's output, for a column of ratios")
    arguments = parser.parse_args()
    has_gpu = torch.cuda.is_available()
    if not has_gpu and not arguments.quick:
        print("SKIPPED: PyTorch finds no GPU")
        return

    torch.set_default_device("cuda" if has_gpu else "cpu")
    torch.manual_seed(0)
    own_speeds = read_decode_speeds(arguments.beside)
    place = torch.cuda.get_device_name() if has_gpu else "the CPU, without graphs"
    print(f"PyTorch {torch.__version__} on {place}\n")
    print("| Model | Decode, tok/s | Decode, GB/s | cube's speed over it |\n|---|---|---|---|")
    for type_name, dtype in TYPES.items():
        for shape in [TINY] if arguments.quick else MODELS:
            decoder = Decoder(shape, dtype)
            step = as_graph(decoder) if has_gpu else decoder.step
            speed = statistics.median(tokens_per_second(decoder, step) for _ in range(9))
            if not decoder.step().isfinite().all():
                sys.exit(f"the logits of {shape.name} in {type_name} are not finite")
            name = f"{shape.name}, {type_name}"
            ratio = f"{own_speeds[name] / speed:.2f}" if name in own_speeds else ""
            print(f"| {name} | {speed:.1f} | {decoder.weight_bytes() * speed / 1e9:.0f} | {ratio} |")


if __name__ == "__main__":
    main()
