"""The peer of samples/resnet: ResNet-18 with random weights in PyTorch, with its batch norms folded as the sample's."""

import torch
from torch import Tensor
from torch.nn import functional

CLASSES = 1000
BLOCKS = [(f"layer{stage}.{number}", 32 << stage) for stage in range(1, 5) for number in range(2)]
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def norm_name(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")


def random_weights(device: str) -> dict[str, Tensor]:
    """They have the names of timm's checkpoint, and keep the activations near 1."""
    shapes = {"conv1": (64, 3, 7, 7)}
    for (block, outputs), (_, inputs) in zip(BLOCKS, [BLOCKS[0], *BLOCKS], strict=False):
        shapes |= {f"{block}.conv1": (outputs, inputs, 3, 3), f"{block}.conv2": (outputs, outputs, 3, 3)}
        if inputs != outputs:
            shapes[f"{block}.downsample.0"] = (outputs, inputs, 1, 1)
    weights = {"fc.weight": torch.randn(CLASSES, 512) / 512**0.5, "fc.bias": torch.randn(CLASSES) / 10}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = torch.randn(shape) / (shape[1] * shape[2] * shape[3]) ** 0.5
        weights |= {f"{norm_name(name)}.{part}": 0.5 + torch.rand(shape[0]) for part in NORM_PARTS}
    return {name: tensor.to(device) for name, tensor in weights.items()}


class Network:
    """Holds its images and weights, in one layout. If it is fused, cuDNN also adds the residual and applies ReLU."""

    def __init__(self, images: Tensor, weights: dict[str, Tensor], layout: torch.memory_format, is_fused: bool) -> None:
        self.images, self.is_fused = images.contiguous(memory_format=layout), is_fused
        layers = {"fc": (weights["fc.weight"][..., None, None], weights["fc.bias"])}
        for name in (key.removesuffix(".weight") for key, tensor in weights.items() if tensor.dim() == 4):
            gain, shift, mean, variance = (weights[f"{norm_name(name)}.{part}"] for part in NORM_PARTS)
            scale = gain / (variance + 1e-5).sqrt()
            layers[name] = weights[f"{name}.weight"] * scale.view(-1, 1, 1, 1), shift - mean * scale
        self.layers = {name: (w.contiguous(memory_format=layout), bias) for name, (w, bias) in layers.items()}

    def activate(self, x: Tensor, name: str, stride: int, residual: Tensor | None = None) -> Tensor:
        weight, bias = self.layers[name]
        window = [stride] * 2, [weight.shape[2] // 2] * 2, [1, 1], 1  # stride, padding, dilation and groups
        if not self.is_fused:
            y = functional.conv2d(x, weight, bias, *window)
            return (y if residual is None else y.add_(residual)).relu_()
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *window)
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *window)

    def logits(self) -> Tensor:
        x = functional.max_pool2d(self.activate(self.images, "conv1", 2), 3, 2, 1)
        for block, _ in BLOCKS:
            shortcut = self.layers.get(f"{block}.downsample.0")
            residual = functional.conv2d(x, *shortcut, 2) if shortcut else x
            x = self.activate(self.activate(x, f"{block}.conv1", 2 if shortcut else 1), f"{block}.conv2", 1, residual)
        return functional.conv2d(x.mean((2, 3), keepdim=True), *self.layers["fc"]).flatten(1)
