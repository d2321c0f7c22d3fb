"""Drawn stand-ins for CT crops: one organ among its neighbours, in a soft-tissue window."""

from typing import NamedTuple

import numpy as np

SIZE = 28


class _Organ(NamedTuple):
    """Lengths are fractions of half the picture, and grey levels run from air (0) to bone (1)."""

    width: float
    height: float
    tilt: float  # radians
    grey: float
    surround: float
    core_size: float  # the core is marrow, a hilum, a chamber or a vessel; relative to the organ
    core_shift: float
    core_grey: float


ORGANS = {
    "bladder": _Organ(0.80, 0.62, 0.0, 0.58, 0.25, 0.85, 0.00, 0.42),
    "femur": _Organ(0.66, 0.66, 0.0, 1.00, 0.50, 0.70, 0.00, 0.75),
    "heart": _Organ(0.85, 0.68, -0.6, 0.62, 0.05, 0.45, 0.30, 0.85),
    "left kidney": _Organ(0.56, 0.78, 0.4, 0.82, 0.22, 0.42, -0.55, 0.28),
    "right kidney": _Organ(0.56, 0.78, -0.4, 0.82, 0.22, 0.42, 0.55, 0.28),
    "liver": _Organ(1.00, 0.78, -0.7, 0.66, 0.28, 0.14, 0.20, 0.90),
    "lung": _Organ(0.68, 0.92, 0.0, 0.03, 0.55, 0.16, 0.35, 0.60),
    "pancreas": _Organ(0.90, 0.28, -0.3, 0.62, 0.28, 0.30, -0.60, 0.78),
    "spleen": _Organ(0.45, 0.92, -0.6, 0.72, 0.24, 0.20, -0.60, 0.55),
}

# Each pixel's position in a flattened image, from -1 to 1
_AXIS = np.linspace(-1, 1, SIZE).astype(np.float32)
_X = np.tile(_AXIS, SIZE)
_Y = np.repeat(_AXIS, SIZE)
# An ellipse is a quadratic in x and y, so one product with these draws one in every image.
_MONOMIALS = np.stack([_X * _X, _X * _Y, _Y * _Y, _X, _Y, np.ones_like(_X)])


def draw_phantoms(count: int, rng: np.random.Generator, *, coronal: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Images (count, 28, 28) as uint8, and each one's position in `ORGANS`. Coronal cuts are taller and narrower."""

    def around(centre: float | np.ndarray, spread: float) -> np.ndarray:
        return centre + spread * rng.standard_normal(count)

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, count)

    organs = rng.integers(len(ORGANS), size=count)
    width, height, tilt, grey, surround, core_size, core_shift, core_grey = np.array([*ORGANS.values()])[organs].T
    stretch = 1.2 if coronal else 1.0
    width = width * between(0.75, 1.15) / stretch
    height = height * between(0.75, 1.15) * stretch
    x = around(0, 0.12)
    y = around(0, 0.12)
    tilt = around(tilt, 0.3)

    shading = np.column_stack([around(0, 0.05), around(0, 0.05), around(surround, 0.07)])
    canvas = shading.astype(np.float32) @ _MONOMIALS[3:]
    for _ in range(3):  # bowel, muscle and ribs at the edge of the crop
        side = between(0, 2 * np.pi)
        _paint(canvas, np.cos(side), np.sin(side), between(0.15, 0.4), between(0.2, 0.8), side, between(0.1, 0.9))
    _paint(canvas, x, y, width, height, tilt, around(grey, 0.08))
    core_x = x + core_shift * width * np.cos(tilt)
    core_y = y + core_shift * width * np.sin(tilt)
    _paint(canvas, core_x, core_y, core_size * width, core_size * height, tilt, around(core_grey, 0.08))
    noise_level = between(0.01, 0.04).astype(np.float32)
    canvas += noise_level[:, None] * rng.standard_normal(canvas.shape, np.float32)
    return np.rint(255 * canvas.clip(0, 1)).astype(np.uint8).reshape(count, SIZE, SIZE), organs


def _paint(
    canvas: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    width: np.ndarray,
    height: np.ndarray,
    tilt: np.ndarray,
    grey: np.ndarray,
) -> None:
    """Lay one ellipse over each flattened image, with an edge about a pixel wide."""
    cos, sin = np.cos(tilt), np.sin(tilt)
    xx = (cos / width) ** 2 + (sin / height) ** 2
    yy = (sin / width) ** 2 + (cos / height) ** 2
    xy = 2 * cos * sin * (width**-2 - height**-2)
    # The coefficients, for `_MONOMIALS`, of a quadratic that is positive inside the ellipse
    inside = [-xx, -xy, -yy, 2 * xx * x + xy * y, 2 * yy * y + xy * x, 1 - xx * x * x - xy * x * y - yy * y * y]
    sharpness = np.sqrt(width * height) * SIZE / 6
    cover = ((np.stack(inside) * sharpness).T.astype(np.float32) @ _MONOMIALS + 0.5).clip(0, 1)
    canvas += cover * (grey.astype(np.float32)[:, None] - canvas)
