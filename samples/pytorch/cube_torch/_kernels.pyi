"""The types of the functions in module.cpp."""

from typing import TypeVar

_Array = TypeVar("_Array")

def forward(x: _Array, gate: _Array, weight: _Array, epsilon: float, y: _Array) -> None: ...
def backward(
    d_y: _Array, x: _Array, gate: _Array, weight: _Array, epsilon: float, d_x: _Array, d_gate: _Array
) -> _Array: ...
def set_host_device(name: str) -> str: ...
