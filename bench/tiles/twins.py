"""The kernels of samples/tiles/ in Triton, each in the forms that a Triton user would choose between."""

# mypy: allow-untyped-decorators

import math
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def softmax(source: tl.tensor, out: tl.tensor, length: tl.int32, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    offsets = tl.program_id(0) * length + columns
    x = tl.load(source + offsets, columns < length, -float("inf"))
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out + offsets, weights * (1 / tl.sum(weights, 0)), columns < length)


@triton.jit
def describe(matrix: tl.tensor, m: tl.int32, n: tl.int32, rows: tl.constexpr, columns: tl.constexpr) -> tl.tensor:
    """On sm_90, Triton can specialize warps only if the kernel makes its descriptors itself."""
    return tl.make_tensor_descriptor(matrix, [m, n], [n, 1], [rows, columns])


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    has_tma: tl.constexpr,
    is_specialized: tl.constexpr,
) -> None:
    top = (tl.program_id(1) * 8 + tl.program_id(0) % 8) * rows
    left = tl.program_id(0) // 8 * columns
    # Triton cannot specialize a kernel that returns early. Its descriptors handle a tile that lies outside.
    if not is_specialized and top >= m:
        return

    if is_specialized:
        a, b, out = (
            describe(a, m, k, rows, depth),
            describe(b, k, n, depth, columns),
            describe(out, m, n, rows, columns),
        )
    total = tl.zeros((rows, columns), tl.float32)
    if has_tma:
        for step in tl.range(0, k, depth, warp_specialize=is_specialized):
            total = tl.dot(a.load([top, step]), b.load([step, left]), total)
        out.store([top, left], total.to(tl.bfloat16))
    else:
        i = top + tl.arange(0, rows)
        j = left + tl.arange(0, columns)
        inner = tl.arange(0, depth)
        # Rows and columns past the edge wrap around, so that the loop needs a mask only for k.
        from_a = a + (i % m)[:, None] * k + inner[None, :]
        from_b = b + inner[:, None] * n + (j % n)[None, :]
        for step in range(0, k, depth):
            is_inside = inner < k - step
            total = tl.dot(tl.load(from_a, is_inside[None, :], 0.0), tl.load(from_b, is_inside[:, None], 0.0), total)
            from_a += depth
            from_b += depth * n
        tl.store(out + i[:, None] * n + j[None, :], total.to(tl.bfloat16), (i < m)[:, None] & (j < n)[None, :])


@triton.jit
def load_tokens(
    tensor: tl.tensor,
    first: tl.int32,
    tokens: tl.int32,
    count: tl.constexpr,
    d: tl.constexpr,
    has_tma: tl.constexpr,
    is_inside: tl.constexpr,
) -> tl.tensor:
    """Loads `count` tokens of this block's head. A descriptor sees all heads as one matrix.

    Past a head's end it therefore reads the next head's tokens, which the causal mask hides.
    """
    head_start = tl.program_id(1) * tokens
    if has_tma:
        tile = tensor.load([head_start + first, 0])
    else:
        i = tl.arange(0, count)[:, None]
        pointers = tensor + (head_start + first) * d + (i * d + tl.arange(0, d)[None, :])
        tile = tl.load(pointers) if is_inside else tl.load(pointers, i < tokens - first, 0.0)
    return tile


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    tokens: tl.int32,
    scale: tl.float32,
    d: tl.constexpr,
    queries: tl.constexpr,
    keys: tl.constexpr,
    has_tma: tl.constexpr,
    is_specialized: tl.constexpr,
    loops: tl.constexpr,
) -> None:
    """With one loop, a branch finds the diagonal, as in the sample. With two, the second one is the diagonal.

    Triton specializes neither a loop with a branch nor two loops, so that form masks every block.
    """
    if is_specialized:
        all_tokens = tl.num_programs(1) * tokens
        q = describe(q, all_tokens, d, queries, d)
        k, v = describe(k, all_tokens, d, keys, d), describe(v, all_tokens, d, keys, d)
    first_query = (tl.num_programs(0) - 1 - tl.program_id(0)) * queries
    query = load_tokens(q, first_query, tokens, queries, d, has_tma, False)
    i = first_query + tl.arange(0, queries)[:, None]

    largest = tl.full((queries,), -float("inf"), tl.float32)
    total = tl.zeros((queries,), tl.float32)
    weighted = tl.zeros((queries, d), tl.float32)
    diagonal = first_query // keys * keys
    for loop in tl.static_range(loops):
        start = diagonal if loop == 1 else 0
        end = diagonal if loop < loops - 1 else tl.minimum(first_query + queries, tokens)
        for first_key in tl.range(start, end, keys, warp_specialize=is_specialized):
            key = load_tokens(k, first_key, tokens, keys, d, has_tma, loop < loops - 1)
            value = load_tokens(v, first_key, tokens, keys, d, has_tma, loop < loops - 1)
            scores = tl.dot(query, key.T)
            if loop == 1 or (loops == 1 and (is_specialized or first_key + keys > first_query)):
                scores = tl.where(first_key + tl.arange(0, keys)[None, :] <= i, scores, -float("inf"))

            new_largest = tl.maximum(largest, tl.max(scores, 1) * scale)
            weights = tl.exp2(scores * scale - new_largest[:, None])
            correction = tl.exp2(largest - new_largest)
            largest = new_largest
            total = total * correction + tl.sum(weights, 1)
            weighted = tl.dot(weights.to(tl.bfloat16), value, weighted * correction[:, None])

    result = (weighted * (1 / total)[:, None]).to(tl.bfloat16)
    tl.store(out + (tl.program_id(1) * tokens + i) * d + tl.arange(0, d)[None, :], result, i < tokens)


@dataclass(frozen=True)
class Form:
    has_tma: bool = False
    is_specialized: bool = False
    loops: int = 1

    def __str__(self) -> str:
        name = "specialized TMA" if self.is_specialized else "TMA" if self.has_tma else "pointers"
        return name + (", two loops" if self.loops == 2 else "")


@dataclass(frozen=True)
class Twin:
    """A kernel with all that it is compiled for."""

    kernel: Any
    blocks: dict[str, list[int] | None]  # for each tensor, the block of its descriptor, or None for a pointer
    scalars: dict[str, int | float]
    constants: dict[str, int]
    options: dict[str, int]
    grid: tuple[int, int]

    def launch(self, tensors: list[Any]) -> None:
        arguments = [
            TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), block) if block else tensor
            for tensor, block in zip(tensors, self.blocks.values(), strict=True)
        ]
        self.kernel[self.grid](*arguments, **self.scalars, **self.constants, **self.options)


def forms(kernel: str, sm: int) -> list[Form]:
    loop_counts = [1, 2] if kernel == "attention" else [1]
    found = [Form(loops=loops) for loops in loop_counts]
    if sm >= 90:
        found += [*(Form(has_tma=True, loops=loops) for loops in loop_counts), Form(has_tma=True, is_specialized=True)]
    return found


def twin(kernel: str, shape: tuple[int, ...], tiling: tuple[int, ...], form: Form) -> Twin:
    """The shape and the tiling are those that bench_tiles takes."""
    *extents, stages, units = tiling
    constants: dict[str, int] = {"has_tma": form.has_tma, "is_specialized": form.is_specialized}
    # A specialized kernel is given one group of warps, and Triton adds the other groups.
    options = {"num_warps": 4 if form.is_specialized else units // 32, "num_stages": stages, "enable_fp_fusion": True}

    def block(*extents: int) -> list[int] | None:
        return list(extents) if form.has_tma and not form.is_specialized else None

    if kernel == "matmul":
        (m, n, k), (rows, columns, depth) = shape, extents
        blocks = {"a": block(rows, depth), "b": block(depth, columns), "out": block(rows, columns)}
        constants |= {"rows": rows, "columns": columns, "depth": depth}
        grid = (8 * triton.cdiv(n, columns), triton.cdiv(m, 8 * rows))
        return Twin(matmul, blocks, {"m": m, "n": n, "k": k}, constants, options, grid)

    (heads, tokens, d), (queries, keys) = shape, extents
    blocks = {"q": block(queries, d), "k": block(keys, d), "v": block(keys, d), "out": None}
    constants |= {"d": d, "queries": queries, "keys": keys, "loops": form.loops}
    scalars = {"tokens": tokens, "scale": math.log2(math.e) / math.sqrt(d)}
    return Twin(attention, blocks, scalars, constants, options, (triton.cdiv(tokens, queries), heads))
