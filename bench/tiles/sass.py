"""Finds the instructions that one iteration of a kernel's main loop normally executes."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TENSOR_CORE = ("HMMA", "HGMMA")
COPIES_AND_BARRIERS = ("LDGSTS", "UTMALDG", "SYNCS", "BAR")


@dataclass(frozen=True)
class Instruction:
    guard: str  # such as "P0" or "!P0", or empty
    opcode: str
    modifiers: str
    operands: str

    def __str__(self) -> str:
        return f"{'@' + self.guard if self.guard else '':6}{self.opcode}{self.modifiers} {self.operands}"

    def multiplications(self) -> int:
        """For one warp."""
        if self.opcode == "HGMMA":
            m, n, k = map(int, self.modifiers.split(".")[1].split("x"))
            return m * n * k // 4
        return 16 * 8 * int(self.modifiers.split(".")[1].removeprefix("168")) if self.opcode == "HMMA" else 0


def count(path: list[Instruction], opcodes: tuple[str, ...]) -> int:
    return sum(instruction.opcode in opcodes for instruction in path)


class Listing:
    """The machine code of a cubin with one kernel."""

    def __init__(self, cubin: Path) -> None:
        self.code: list[Instruction] = []
        self.labels: dict[str, int] = {}
        # It warns of the older format of Triton's cubins.
        text = subprocess.check_output(["nvdisasm", "-c", cubin], text=True, stderr=subprocess.DEVNULL)
        for line in text.splitlines():
            if label := re.match(r"(\.L_x_\d+):", line):
                self.labels[label[1]] = len(self.code)
            elif parts := re.match(r"\s+/\*\w+\*/\s+(?:@(!?\w+)\s+)?(\w+)(\S*)\s*(.*?)\s*;", line):
                self.code.append(Instruction(*parts.groups("")))

    def main_loop(self) -> list[Instruction]:
        """Of several loops with products, that with the fewest instructions for each: the others are for edges."""
        return min(self._innermost_loops(TENSOR_CORE), key=lambda path: len(path) / count(path, TENSOR_CORE))

    def loader_loop(self) -> list[Instruction]:
        """The loop of a warp that only starts TMA copies, or nothing if there is no such warp."""
        loops = [path for path in self._innermost_loops(("SYNCS",)) if count(path, ("UTMALDG",))]
        return min((path for path in loops if not count(path, TENSOR_CORE)), key=len, default=[])

    def _innermost_loops(self, opcodes: tuple[str, ...]) -> list[list[Instruction]]:
        loops = {
            (first, last): path
            for last in range(len(self.code))
            for first in self._successors(last)
            if first <= last and count(path := self._normal_path(first, last), opcodes)
        }
        return [
            path
            for (first, last), path in loops.items()
            if not any(first < other_first and other_last < last for other_first, other_last in loops)
        ]

    def _normal_path(self, first: int, last: int) -> list[Instruction]:
        """The shortest way forward that leaves out no product, copy or barrier."""
        best: dict[int, tuple[tuple[int, int, int], int]] = {first: ((0, 0, 0), -1)}
        for index in range(first, last):
            if index not in best:
                continue
            (products, others, negated_length), _ = best[index]
            opcode = self.code[index].opcode
            score = (products + (opcode in TENSOR_CORE), others + (opcode in COPIES_AND_BARRIERS), negated_length - 1)
            for successor in self._successors(index):
                if successor > index and (successor not in best or score > best[successor][0]):
                    best[successor] = (score, index)
        path = []
        while last in best:
            path.append(self.code[last])
            last = best[last][1]
        return path[::-1]

    def _successors(self, index: int) -> Iterator[int]:
        """Where control can go from here, if each wait for a barrier succeeds at its first try."""
        instruction = self.code[index]
        label = re.search(r"\.L_x_\d+", instruction.operands) if instruction.opcode in ("BRA", "CALL") else None
        if label and self._tests_a_wait(index):
            yield index + 1 if instruction.guard.startswith("!") else self.labels[label[0]]
            return
        if label:
            yield self.labels[label[0]]
        is_conditional = instruction.guard or "," in instruction.operands
        if is_conditional or instruction.opcode not in ("BRA", "EXIT", "RET", "BPT"):
            yield index + 1

    def _tests_a_wait(self, index: int) -> bool:
        predicate = self.code[index].guard.lstrip("!")
        writers = (earlier for earlier in reversed(self.code[:index]) if predicate in earlier.operands.split(", ")[:2])
        writer = next(writers, None) if predicate else None
        return writer is not None and "TRYWAIT" in writer.modifiers
