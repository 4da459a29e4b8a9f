"""Times the path tracer and the fluid of samples/ beside their twins in NVIDIA's Warp, and checks that they agree."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fluid_twin
import tracer_twin
import warp as wp


def run_sample(program: Path, device: str) -> tuple[float, float]:
    """The milliseconds and the mean that it prints. Warp uses one thread of a processor, and so does the sample."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"CUBE_DEVICE": device, "CUBE_THREADS": "1"}
        output = subprocess.check_output([program, Path(folder, "out.png")], env=environment, text=True)
    return float(re.findall(r"in ([\d.]+) ms", output)[0]), float(re.findall(r"mean \w+ is ([\d.]*\d)", output)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of the built samples")
    parser.add_argument("device", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    wp.config.enable_backward = False
    wp.set_device(arguments.device)

    print("| Sample | cube, ms | Warp, ms | cube / Warp |\n|---|---|---|---|")
    for name, module in (("14_path_tracer", tracer_twin), ("15_fluid", fluid_twin)):
        own, own_mean = run_sample(arguments.samples.resolve() / name, arguments.device)
        twin = module.Twin()
        wp.load_module(module)
        wp.synchronize()
        start = time.perf_counter()
        twin.run()
        wp.synchronize()
        peer = 1000 * (time.perf_counter() - start)
        if not abs(twin.result() / own_mean - 1) < 0.01:
            print(f"{name} gives a mean of {own_mean}, and its twin {twin.result()}", file=sys.stderr)
            return 1
        print(f"| {name} | {own:.1f} | {peer:.1f} | {own / peer:.2f} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
