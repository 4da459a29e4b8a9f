#!/usr/bin/env python3
"""Checks that the sample resnet gives PyTorch's logits, from the picture's file on, and times both on one thread."""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import timeit
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

TOLERANCE = 1e-3
# Height, width and channels: one that shrinks, one that grows, one with alpha, and a grey one.
PICTURES = [(480, 641, 3), (90, 60, 3), (235, 235, 4), (301, 250, 1)]

Weights = dict[str, Tensor]
# Applies the convolution of a name, and its batch norm, with a stride.
Layer = Callable[[Tensor, str, int], Tensor]


def draw(height: int, width: int, channels: int) -> Tensor:
    """Random shapes at several scales, so that the features are about as large as those of a photograph."""
    layers = (functional.interpolate(torch.rand(1, channels, n, n), (height, width)) for n in (3, 11, 47))
    return (torch.cat(list(layers)).mean(0) * 500 - 120).clamp(0, 255).byte()


def save_png(pixels: Tensor, path: Path) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    channels, height, width = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(bytes([0, *row]) for row in pixels.permute(1, 2, 0).flatten(1).tolist())
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def preprocess(pixels: Tensor, settings: dict[str, Any]) -> Tensor:
    side = settings["input_size"][1]
    size = [int(side / settings["crop_pct"]) * extent // min(pixels.shape[1:]) for extent in pixels.shape[1:]]
    image = functional.interpolate(pixels[None, :3] / 255, size, mode="bicubic", antialias=True).clamp(0, 1)
    top, left = (round((extent - side) / 2) for extent in size)
    mean, deviation = (torch.tensor(settings[key]).view(3, 1, 1) for key in ("mean", "std"))
    return (image[..., top : top + side, left : left + side] - mean) / deviation


def norm_of(weights: Weights, convolution: str) -> list[Tensor]:
    norm = convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")
    return [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]


def plain_layer(weights: Weights) -> Layer:
    def layer(x: Tensor, name: str, stride: int) -> Tensor:
        weight = weights[f"{name}.weight"]
        mean, variance, gain, shift = norm_of(weights, name)
        x = functional.conv2d(x, weight, None, stride, weight.shape[2] // 2)
        return functional.batch_norm(x, mean, variance, gain, shift)

    return layer


def folded_layer(weights: Weights, layout: torch.memory_format) -> Layer:
    """PyTorch is timed with the advantages that the sample has."""
    folded = {}
    for key, weight in weights.items():
        if weight.dim() == 4:
            name = key.removesuffix(".weight")
            mean, variance, gain, shift = norm_of(weights, name)
            scale = gain / (variance + 1e-5).sqrt()
            folded[name] = (weight * scale.view(-1, 1, 1, 1)).contiguous(memory_format=layout), shift - mean * scale
    return lambda x, name, stride: functional.conv2d(x, *folded[name], stride, folded[name][0].shape[2] // 2)


def resnet18(x: Tensor, weights: Weights, layer: Layer) -> Tensor:
    x = functional.max_pool2d(layer(x, "conv1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        residual = layer(x, f"{block}.downsample.0", stride) if stride == 2 else x
        x = layer(layer(x, f"{block}.conv1", stride).relu_(), f"{block}.conv2", 1).add_(residual).relu_()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])[0]


def pytorch_milliseconds(image: Tensor, weights: Weights, layout: torch.memory_format) -> float:
    x, layer = image.contiguous(memory_format=layout), folded_layer(weights, layout)
    return 1e3 * min(timeit.repeat(lambda: resnet18(x, weights, layer), timer=time.process_time, repeat=20, number=1))


def model_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download  # Only a download needs it.

    return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))


def count_differences(program: Path, folder: Path, picture: Path) -> int:
    def resnet(option: str) -> list[str]:
        environment = os.environ | {"CUBE_THREADS": "1"} if option == "--bench" else None
        done = subprocess.run([program, folder, picture, option], capture_output=True, text=True, env=environment)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stdout.split()

    weights = load_file(folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    differences = 0
    for shape in PICTURES:
        pixels = draw(*shape)
        save_png(pixels, picture)
        image = preprocess(pixels, settings)
        ours = torch.tensor([float(word) for word in resnet("--logits")])
        error = (ours - resnet18(image, weights, plain_layer(weights))).abs().max().item()
        print(f"a picture of {shape}: the logits differ by at most {error:.1e}", flush=True)
        differences += not error <= TOLERANCE

    time_of_ours = float(resnet("--bench")[-2])
    print(f"processor time on one thread: resnet {time_of_ours:.1f} ms")
    for label, layout in (("NCHW", torch.contiguous_format), ("channels-last", torch.channels_last)):
        theirs = pytorch_milliseconds(image, weights, layout)
        print(f"  PyTorch, {label}: {theirs:.1f} ms, of which resnet takes {time_of_ours / theirs:.2f}")
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="such as build/samples/resnet/resnet")
    parser.add_argument("model", help="a folder, or the name of a model to download from Hugging Face")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        differences = count_differences(args.program, model_folder(args.model), Path(scratch, "picture.png"))
    sys.exit(differences != 0)


if __name__ == "__main__":
    main()
