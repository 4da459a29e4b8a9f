#!/usr/bin/env python3
"""Compiles the tile samples and their Triton twins, without a GPU, and compares main loops and compile times."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sass
import triton
import twins
from triton.backends.compiler import GPUTarget

ALIGNED = [["tt.divisibility", 16]]
MANUAL = Path(__file__).parents[2] / "docs/performance.md"


@dataclass(frozen=True)
class Case:
    kernel: str
    sm: int
    shape: tuple[int, ...]
    tiling: tuple[int, ...]  # the members of the sample's struct, which end with the stages and the units

    def __str__(self) -> str:
        size = " × ".join(map(str, self.tiling[:3])) if self.kernel == "matmul" else f"d = {self.shape[2]}"
        return f"{self.kernel}, {size}, sm_{self.sm}"

    def step(self) -> tuple[int, int]:
        """The multiplications of one step of the loop in the source, and the bytes that it loads."""
        if self.kernel == "matmul":
            rows, columns, depth = self.tiling[:3]
            return rows * columns * depth, 2 * (rows + columns) * depth
        (queries, keys), d = self.tiling[:2], self.shape[2]
        return 2 * queries * keys * d, 2 * 2 * keys * d


# The units are those that cube chooses by itself.
CASES = [
    Case("matmul", 90, (4096, 4096, 4096), (128, 128, 64, 3, 256)),
    Case("matmul", 90, (4096, 4096, 4096), (128, 256, 64, 3, 256)),
    Case("attention", 90, (8, 4096, 64), (128, 64, 2, 256)),
    Case("attention", 90, (8, 4096, 128), (128, 64, 2, 256)),
    Case("matmul", 80, (4096, 4096, 4096), (128, 128, 64, 3, 128)),
    Case("matmul", 80, (4096, 4096, 4096), (128, 256, 64, 3, 256)),
    Case("attention", 80, (8, 4096, 64), (128, 64, 2, 128)),
    Case("attention", 80, (8, 4096, 128), (128, 64, 2, 256)),
]


class Build:
    """What one compiler made of a case."""

    def __init__(self, case: Case, name: str, cubin: Path, seconds: float, shared: int, buffers: int) -> None:
        self.case, self.name, self.seconds, self.shared, self.buffers = case, name, seconds, shared, buffers
        listing = sass.Listing(cubin)
        self.loop, self.loader = listing.main_loop(), listing.loader_loop()
        cubin.with_suffix(".loop").write_text("".join(f"{line}\n" for line in [*self.loop, "", *self.loader]))
        usage = subprocess.check_output(["cuobjdump", "--dump-resource-usage", cubin], text=True)
        self.registers, self.stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])

    def issued(self) -> int:
        """By all warps in one step. Unlike the loop's length, it does not depend on unrolling or on wgmma's size."""
        multiplications = sum(instruction.multiplications() for instruction in self.loop)
        return len(self.loop) * self.case.step()[0] // multiplications + len(self.loader)

    def row(self) -> str:
        products = sass.count(self.loop, sass.TENSOR_CORE)
        loop = [len(self.loop), products, f"{len(self.loop) / products:.2f}", len(self.loader), self.issued()]
        memory = [self.registers, self.stack, self.shared // 1024, self.buffers // 1024]
        return row(self.case, self.name, *loop, *memory)

    def histogram(self) -> str:
        opcodes = Counter(instruction.opcode for instruction in self.loop)
        return row(self.case, self.name, ", ".join(f"{opcode} {count}" for opcode, count in opcodes.most_common()))


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table(head: list[str], rows: list[str]) -> str:
    return "\n".join([row(*head), "|---" * len(head) + "|", *rows]) + "\n"


def build_with_cube(case: Case, program: Path, folder: Path) -> Build:
    command = [program, f"sm_{case.sm}", folder, case.kernel, *case.shape, *case.tiling]
    seconds = float(subprocess.check_output(list(map(str, command)), env={**os.environ, "CUBE_CACHE": "off"}))
    arrays = re.findall(
        r"<shared \D+(\d+)> = shared_array \[length (\d+)(?:.*offset (\d+))?", (folder / "kernel.ir").read_text()
    )
    shared = max(int(offset or 0) + int(length) * int(bits) // 8 for bits, length, offset in arrays)
    return Build(case, "cube", folder / "kernel.cubin", seconds, shared, case.tiling[-2] * case.step()[1])


def compile_with_triton(
    kernel: Any, sm: int, types: dict[str, str], constants: dict[str, int], options: dict[str, int]
) -> tuple[Any, float]:
    """Tells Triton what a launch would: that the pointers and the sizes are multiples of 16."""
    signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
    hints = {(index,): ALIGNED for index, kind in enumerate(signature.values()) if kind[0] == "*" or kind == "i32"}
    source = triton.compiler.ASTSource(kernel, signature, constants, hints)
    start = sum(os.times()[:4])  # with the children, since ptxas is one
    compiled = triton.compile(source, GPUTarget("cuda", sm, 32), options)
    return compiled, sum(os.times()[:4]) - start


def build_with_triton(case: Case, form: twins.Form, folder: Path) -> Build | None:
    twin = twins.twin(case.kernel, case.shape, case.tiling, form)
    types = {name: f"tensordesc<bf16{block}>" if block else "*bf16" for name, block in twin.blocks.items()}
    types |= {name: "i32" if isinstance(value, int) else "fp32" for name, value in twin.scalars.items()}
    try:
        compiled, seconds = compile_with_triton(twin.kernel, case.sm, types, twin.constants, twin.options)
    except RuntimeError as error:
        print(f"{case}: Triton cannot compile the form '{form}': {error}", file=sys.stderr)
        return None
    if form.is_specialized and "ttg.warp_specialize" not in compiled.asm["ttgir"]:
        print(f"{case}: Triton does not specialize the form '{form}'", file=sys.stderr)
        return None
    cubin = folder / f"{slug(form)}.cubin"
    cubin.write_bytes(compiled.asm["cubin"])
    cubin.with_suffix(".ttgir").write_text(compiled.asm["ttgir"])
    # The loads of a pipelined loop go to arrays whose first axis is the stage.
    stages = re.findall(r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x\d+xbf16", compiled.asm["ttgir"])
    buffers = max(map(int, stages), default=0) * case.step()[1]
    return Build(case, f"Triton, {form}", cubin, seconds, compiled.metadata.shared, buffers)


def slug(name: object) -> str:
    return re.sub(r"[^a-zA-Z0-9]+", "_", str(name))


def compare(cases: list[Case], program: Path, folder: Path, is_detailed: bool) -> str:
    # The first compile also loads and hashes the compiler.
    fused: dict[str, int] = {"enable_fp_fusion": True}
    compile_with_triton(twins.softmax, 90, {"source": "*fp32", "out": "*fp32", "length": "i32"}, {"width": 1024}, fused)
    builds: list[Build] = []
    times = []
    for case in cases:
        place = folder / slug(case)
        place.mkdir(parents=True, exist_ok=True)
        own = build_with_cube(case, program, place)
        forms = twins.forms(case.kernel, case.sm)
        form_of = {build: form for form in forms if (build := build_with_triton(case, form, place))}
        peers = sorted(form_of, key=lambda build: (build.stack > 0, build.issued()))
        builds += [own, *(peers if is_detailed else peers[:1])]

        quickest = min(peers, key=lambda build: build.seconds)
        own_seconds, peer_seconds = own.seconds, quickest.seconds
        for _ in range(2):
            own_seconds = min(own_seconds, build_with_cube(case, program, place).seconds)
            peer_seconds = min(peer_seconds, (build_with_triton(case, form_of[quickest], place) or quickest).seconds)
        ratios = f"{own.issued() / peers[0].issued():.2f}", f"{own_seconds / peer_seconds:.2f}"
        times.append(row(case, ratios[0], f"{own_seconds:.2f}", f"{peer_seconds:.2f}", ratios[1]))

    loop = ["Loop", "Tensor-core", "Loop for each", "Loader", "Issued"]
    memory = ["Registers", "Stack bytes", "Shared, KiB", "In flight, KiB"]
    summary = ["Issued, cube over Triton", "cube compiles, s", "Triton compiles, s", "Ratio"]
    tables = [table(["Kernel", "Compiler", *loop, *memory], [build.row() for build in builds])]
    tables.append(table(["Kernel", *summary], times))
    if is_detailed:
        tables.append(table(["Kernel", "Compiler", "Opcodes of the loop"], [build.histogram() for build in builds]))
    return "\n".join(tables)


def update_manual(tables: str) -> None:
    """Replaces the two tables that follow one another in the section."""
    pattern = r"(?s:(^## Tiles against Triton\n.*?))^\| Kernel \| Compiler .*\n(?:\|.*\n)+\n(?:\|.*\n)+"
    text, count = re.subn(pattern, lambda found: found[1] + tables, MANUAL.read_text("utf-8"), count=1, flags=re.M)
    if count == 0:
        sys.exit(f"{MANUAL} has no section 'Tiles against Triton' with two tables")
    MANUAL.write_text(text, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="bench_tiles")
    parser.add_argument("--only", default="", metavar="REGEX", help="take the kernels whose names in the table match")
    parser.add_argument("--details", action="store_true", help="show all of Triton's forms, and the loops' opcodes")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the cubins and the loops' text there")
    parser.add_argument("--update-docs", action="store_true", help="write the tables to docs/performance.md too")
    arguments = parser.parse_args()
    if arguments.update_docs and (arguments.only or arguments.details):
        parser.error("--update-docs goes with neither --only nor --details")

    cases = [case for case in CASES if re.search(arguments.only, str(case))]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TRITON_CACHE_DIR=scratch, TRITON_ALWAYS_COMPILE="1")
        tables = compare(cases, arguments.program.resolve(), arguments.keep or Path(scratch), arguments.details)
    print(f"Triton {triton.__version__}. These are static counts, not speeds.\n\n{tables}", end="")
    if arguments.update_docs:
        update_manual(tables)


if __name__ == "__main__":
    main()
