#!/usr/bin/env python3
"""Trains one small gated network twice, with cube's operator and with plain PyTorch, and compares the losses."""

# mypy: allow-subclassing-any

import argparse
import math
import sys
from collections.abc import Callable

import cube_torch
import torch
from torch import Tensor, nn

Norm = Callable[[Tensor, Tensor, Tensor], Tensor]
INPUTS, WIDTH = 8, 96


class Network(nn.Module):
    def __init__(self, norm: Norm) -> None:
        super().__init__()
        self.norm = norm
        self.expand = nn.Linear(INPUTS, 2 * WIDTH)
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.project = nn.Linear(WIDTH, 1)

    def forward(self, points: Tensor) -> Tensor:
        x, gate = self.expand(points).chunk(2, dim=-1)  # views with gaps, which the kernel reads in place
        return self.project(self.norm(x, gate, self.weight)).squeeze(-1)


def train(norm: Norm, device: str, steps: int = 200) -> list[float]:
    """Returns the loss at each step. Every run has the same data and starts from the same weights."""
    torch.manual_seed(0)
    network = Network(norm).to(device)
    points = torch.randn(256, INPUTS).to(device)
    targets = points[:, 0] * points[:, 1] + points[:, 2].sin()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(points), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="PyTorch's device")
    device = parser.parse_args().device

    fused, plain = train(cube_torch.gated_rms_norm, device), train(cube_torch.reference, device)
    print("step      cube   PyTorch")
    for step in (*range(0, len(fused), 40), len(fused) - 1):
        print(f"{step:4}  {fused[step]:.6f}  {plain[step]:.6f}")
    if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(fused, plain, strict=True)):
        sys.exit("The losses differ.")


if __name__ == "__main__":
    main()
