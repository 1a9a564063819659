"""The forward pass and full-batch gradient descent of a logistic network.

Rows come in blocks that stay in cache, stored as (units, rows) so that every inner loop runs
along the rows and vectorises. Each layer is followed by a unit that always outputs 1, which
makes a bias one more weight, and by dead units up to a multiple of four. That lets the
products work on 4 × 4 tiles held in registers, which beats BLAS on matrices this small.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel

Floats = NDArray[np.floating]
Sizes = NDArray[np.int64]
Four = tuple[Any, Any, Any, Any]


@kernel
def padded(units: int) -> int:
    return (units + 4) // 4 * 4


@kernel(fastmath=True)
def forward(weights: Floats, sizes: Sizes, inputs: Floats, outputs: Floats) -> None:
    """Fill `outputs[layer, unit, row]` for one block of inputs."""
    for layer in range(len(weights)):
        units = sizes[layer + 1]
        below = outputs[layer - 1] if layer else inputs
        _multiply(weights[layer, : padded(units), : padded(sizes[layer])], below, outputs[layer])
        for unit in range(units):
            _logistic(outputs[layer, unit])
        for row in range(inputs.shape[1]):
            outputs[layer, units, row] = 1


@kernel(fastmath=True)
def descend(
    weights: Floats,
    sizes: Sizes,
    inputs: Floats,
    targets: Floats,
    rates: Floats,
    outputs: Floats,
    errors: Floats,
    epochs: int,
) -> None:
    """Step `weights` down the sum over rows of rate × squared error, once an epoch.

    `inputs`, `targets` and `rates` are stacks of blocks. `outputs` and `errors` are scratch
    space that starts as zeros.
    """
    last, length = len(weights) - 1, inputs.shape[2]
    gradient = np.zeros_like(weights)
    for _ in range(epochs):
        for block in range(len(inputs)):
            forward(weights, sizes, inputs[block], outputs)
            for unit in range(sizes[-1]):
                for row in range(length):
                    miss = outputs[last, unit, row] - targets[block, unit, row]
                    errors[last, unit, row] = (miss + miss) * rates[block, 0, row]
            for layer in range(last, -1, -1):
                units, fan_in = padded(sizes[layer + 1]), padded(sizes[layer])
                for unit in range(units):  # the slope is 0 for the constant and dead units
                    for row in range(length):
                        output = outputs[layer, unit, row]
                        errors[layer, unit, row] *= output - output * output
                below = outputs[layer - 1] if layer else inputs[block]
                _add_products(errors[layer], below, gradient[layer, :units, :fan_in])
                if layer:
                    _multiply(weights[layer, :units, :fan_in].T, errors[layer], errors[layer - 1])
        flat_weights, flat_gradient = weights.ravel(), gradient.ravel()
        for i in range(weights.size):
            flat_weights[i] -= flat_gradient[i]
            flat_gradient[i] = 0


@kernel(fastmath=True)
def _logistic(values: Floats) -> None:
    """In place, and by arithmetic alone, because a call to `exp` would not vectorise.

    `up / down` is the (5, 5) Padé approximant of exp(z / 32), and five squarings make that
    exp(z). The error is under 1e-13 in double precision.
    """
    real = values.dtype.type
    for i in range(len(values)):
        x = min(max(values[i], real(-30)), real(30)) * real(1 / 32)
        square = x * x
        even = real(1) + square * (real(1 / 9) + square * real(1 / 1008))
        odd = x * (real(1 / 2) + square * (real(1 / 72) + square * real(1 / 30240)))
        up, down = even + odd, even - odd
        for _ in range(5):
            up *= up
            down *= down
        values[i] = up / (up + down)


@kernel(fastmath=True)
def _multiply(A: Floats, B: Floats, out: Floats) -> None:
    """out = A B, on as many rows of `B` and `out` as the shape of `A` calls for."""
    for j in range(0, A.shape[0], 4):
        for unit in range(j, j + 4):
            for row in range(B.shape[1]):
                out[unit, row] = 0
        for k in range(0, A.shape[1], 4):
            a0, a1 = _across(A, j, k), _across(A, j + 1, k)
            a2, a3 = _across(A, j + 2, k), _across(A, j + 3, k)
            for row in range(B.shape[1]):
                b = B[k, row], B[k + 1, row], B[k + 2, row], B[k + 3, row]
                out[j, row] += _dot(a0, b)
                out[j + 1, row] += _dot(a1, b)
                out[j + 2, row] += _dot(a2, b)
                out[j + 3, row] += _dot(a3, b)


@kernel(fastmath=True)
def _add_products(A: Floats, B: Floats, out: Floats) -> None:
    """out += A Bᵀ, on as many rows of `A` and `B` as the shape of `out` calls for."""
    zero = out.dtype.type(0)
    for j in range(0, out.shape[0], 4):
        for k in range(0, out.shape[1], 4):
            sums0 = sums1 = sums2 = sums3 = (zero, zero, zero, zero)
            for row in range(B.shape[1]):
                b = B[k, row], B[k + 1, row], B[k + 2, row], B[k + 3, row]
                sums0 = _add_scaled(sums0, A[j, row], b)
                sums1 = _add_scaled(sums1, A[j + 1, row], b)
                sums2 = _add_scaled(sums2, A[j + 2, row], b)
                sums3 = _add_scaled(sums3, A[j + 3, row], b)
            for i in range(4):
                out[j, k + i] += sums0[i]
                out[j + 1, k + i] += sums1[i]
                out[j + 2, k + i] += sums2[i]
                out[j + 3, k + i] += sums3[i]


@kernel
def _across(A: Floats, j: int, k: int) -> Four:
    return A[j, k], A[j, k + 1], A[j, k + 2], A[j, k + 3]


@kernel(fastmath=True)
def _dot(a: Four, b: Four) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@kernel(fastmath=True)
def _add_scaled(sums: Four, a: Any, b: Four) -> Four:
    return sums[0] + a * b[0], sums[1] + a * b[1], sums[2] + a * b[2], sums[3] + a * b[3]
