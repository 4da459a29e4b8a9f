#!/usr/bin/env python3
"""Measures the sample llm on the cpu device beside llama.cpp, and prints Markdown tables.

The llama.cpp checkout must have llama-bench, llama-quantize and llama-perplexity in build/bin, built for this
processor. To convert the model, this Python needs the packages that its convert_hf_to_gguf.py does.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CUBE_BUILD_DIR", ROOT / "build"))
GGUF_TYPES = {"f32": "F32", "bf16": "BF16", "q8": "Q8_0", "q4": "Q4_0"}
PARTS = ("speed", "start", "perplexity")
WINDOW = 512
PROMPT = "The history of the city begins with a small village on the river, where"

Row = list[object]


@dataclass
class Run:
    output: str
    errors: str
    peak_bytes: int

    def number(self, pattern: str) -> float:
        """The first number in the program's text that stands where `pattern` has a #."""
        found = re.search(pattern.replace("#", "([0-9.]+)"), self.output + self.errors)
        if found is None:
            sys.exit(f'"{pattern}" is not in this output:\n{self.output}{self.errors}')
        return float(found[1])


def run(*command: object, **variables: object) -> Run:
    words = [str(word) for word in command]
    environment = os.environ | {"CUBE_DEVICE": "cpu"} | {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        texts = [file.read().decode(errors="replace") for file in (output, errors)]
    if process.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{''.join(texts)}")
    return Run(texts[0], texts[1], usage.ru_maxrss * 1024)


def copy_without_masks(model: Path, copy: Path) -> None:
    """GPT-2's file also holds its causal masks, which llama.cpp's converter refuses."""
    from safetensors.torch import load_file, save_file

    for file in model.iterdir():
        tensors = load_file(file) if file.suffix == ".safetensors" else {}
        kept = {name: t for name, t in tensors.items() if not name.endswith((".attn.bias", ".attn.masked_bias"))}
        if len(kept) < len(tensors):
            save_file(kept, copy / file.name)
        else:
            (copy / file.name).symlink_to(file)


@dataclass
class Contest:
    model: Path
    llama_cpp: Path
    gguf_folder: Path

    def peer(self, program: str) -> Path:
        return self.llama_cpp / "build" / "bin" / program

    def gguf(self, weights: str) -> Path:
        path = self.gguf_folder / f"{self.model.name}-{weights}.gguf"
        if path.exists():
            return path
        print(f"writing {path}", file=sys.stderr)
        self.gguf_folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.gguf_folder) as scratch:
            made, copy = Path(scratch, "made.gguf"), Path(scratch, self.model.name)
            if weights == "f32":
                # In another process, or PyTorch's memory would count in the peak of every later child.
                copy.mkdir()
                with multiprocessing.Pool(1) as pool:
                    pool.apply(copy_without_masks, (self.model, copy))
                converter = self.llama_cpp / "convert_hf_to_gguf.py"
                run(sys.executable, converter, copy, "--outtype", "f32", "--outfile", made)
            else:
                run(self.peer("llama-quantize"), self.gguf("f32"), made, GGUF_TYPES[weights])
            return made.rename(path)

    def llm(self, weights: str, *arguments: object, **variables: object) -> Run:
        return run(BUILD / "samples/llm/llm", "--model", self.model, "--weights", weights, *arguments, **variables)

    def speed(self, weights: str, threads: int, rounds: int) -> Row:
        """Each side gives the mean of five repetitions. They take turns, and each keeps its best round."""

        def one_round() -> Iterator[float]:
            ours = self.llm(weights, "--bench", CUBE_THREADS=threads)
            options = ["-p", 128, "-n", 32, "-t", threads, "-ngl", 0, "-o", "json"]
            prefill, decode = json.loads(run(self.peer("llama-bench"), "-m", self.gguf(weights), *options).output)
            yield from (ours.number("prefill # tok/s"), prefill["avg_ts"])
            yield from (ours.number("decode # tok/s"), decode["avg_ts"])
            if weights == "f32":
                size = int(ours.number("loaded # MB") * 1e6)
                yield run(BUILD / "bench/llama_cpp/bench_read", size, threads).number("# reads/s")

        best = [max(figures) for figures in zip(*(one_round() for _ in range(rounds)), strict=True)]
        row: Row = [weights, threads]
        for ours, theirs in (best[0:2], best[2:4]):
            row += [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
        return [*row, f"{best[2] / best[4]:.2f}" if weights == "f32" else ""]

    def start(self, weights: str, threads: int) -> Row:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                self.llm(weights, "--prompt", PROMPT, "--tokens", 32, CUBE_THREADS=threads, CUBE_CACHE=cache)
                for _ in range(2)
            )
        needed, peak = warm.number("loaded # MB") + warm.number("KV cache of # MB"), warm.peak_bytes / 1e6
        seconds = [warm.number("weights in # s"), *(each.number("first token after # s") for each in (cold, warm))]
        return [weights, *(f"{s:.2f}" for s in seconds), f"{needed:.1f}", f"{peak:.1f}", f"{peak / needed:.2f}"]

    def perplexity(self, weights: str, text: Path, windows: int) -> Row:
        ours = run(BUILD / "bench/llama_cpp/bench_perplexity", self.model, weights, text, WINDOW, windows)
        options = ["-f", text, "--no-escape", "-c", WINDOW, "-b", WINDOW, "--chunks", windows, "-ngl", 0]
        theirs = run(self.peer("llama-perplexity"), "-m", self.gguf(weights), *options)
        a, b = ours.number("perplexity #"), theirs.number("Final estimate: PPL = #")
        return [weights, int(ours.number("over # tokens")), f"{a:.3f}", f"{b:.3f}", f"{a / b:.4f}"]


def print_table(title: str, header: str, rows: Iterable[Row]) -> None:
    print(f"\n{title}\n\n| {header} |\n{'|---' * (header.count('|') + 1)}|", flush=True)
    for row in rows:
        print("|", " | ".join(str(cell) for cell in row), "|", flush=True)


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("llama_cpp", type=Path, help="the checkout")
    parser.add_argument("--gguf", type=Path, default=BUILD / "gguf", help="keeps converted models, by folder name")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--weights", nargs="+", choices=list(GGUF_TYPES), default=list(GGUF_TYPES))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, cores}))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--text", type=Path, help="English text; without it, perplexity is left out")
    parser.add_argument("--windows", type=int, default=16, help=f"how many runs of {WINDOW} tokens of it")
    args = parser.parse_args()

    contest = Contest(args.model.resolve(), args.llama_cpp, args.gguf)
    for program in ("llama-bench", "llama-quantize", "llama-perplexity"):
        if not contest.peer(program).exists():
            parser.error(f"{contest.peer(program)} is missing. Build it first")
    for weights in args.weights:
        contest.gguf(weights)
    run(ROOT / "scripts/llm", "--help")  # builds the sample
    run("cmake", "--build", BUILD, "--target", "bench_perplexity", "bench_read")

    name = contest.model.name
    if "speed" in args.only:
        print_table(
            f"{name}, in tokens a second",
            "Weights | Threads | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio | Decode over a plain read",
            (contest.speed(weights, threads, args.rounds) for weights in args.weights for threads in args.threads),
        )
    if "start" in args.only:
        print_table(
            f"{name}, in seconds and MB",
            "Weights | Loading | First token, cold cache | Warm cache | Weights and KV cache | Peak memory | Ratio",
            (contest.start(weights, max(args.threads)) for weights in args.weights),
        )
    if "perplexity" in args.only and args.text is None:
        print("\nPerplexity is left out, because no --text was given.")
    elif "perplexity" in args.only:
        print_table(
            f"{name}, perplexity on {args.text.name}",
            "Weights | Tokens | cube | llama.cpp | Ratio",
            (contest.perplexity(weights, args.text, args.windows) for weights in args.weights),
        )


if __name__ == "__main__":
    main()
