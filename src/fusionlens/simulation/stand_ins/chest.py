"""Drawn chest radiographs, in which a wide heart means cardiomegaly."""

from pathlib import Path

import numpy as np
from PIL import Image


def draw_chest(
    enlarged: bool, rng: np.random.Generator, shape: tuple[int, int], *, lateral: bool = False
) -> np.ndarray:
    """An 8-bit picture. The two classes overlap in the heart's share of the chest, so no model can be perfect."""

    def off_centre_axis(pixels: int) -> np.ndarray:
        return np.linspace(-pixels, pixels, pixels, dtype=np.float32) / min(shape) - rng.normal(0, 0.03)

    y = off_centre_axis(shape[0])[:, None]
    x = off_centre_axis(shape[1])

    def blob(at_x: float, at_y: float, width: float, height: float) -> np.ndarray:
        return np.clip((1 - ((x - at_x) / width) ** 2 - ((y - at_y) / height) ** 2) * 5, 0, 1)

    chest = rng.normal(0.72, 0.03)
    heart = chest * rng.normal(0.6 if enlarged else 0.44, 0.05)
    if lateral:
        lungs = blob(0, -0.05, chest * 0.7, 0.7) * (1 - blob(-0.2, 0.3, 0.3, 0.3))
    else:
        lungs = blob(-chest / 2, -0.05, chest / 2, 0.7) + blob(chest / 2, -0.05, chest / 2, 0.7)
        lungs = lungs * (1 - blob(0.1, 0.28, heart, 0.34))
    ribs = 0.06 * np.sin(22 * (y - 0.25 * x**2) + rng.uniform(0, 6))
    body = rng.uniform(0.65, 0.8) * blob(0, 0.2, chest + 0.22, 1.4)
    noise = 0.03 * rng.standard_normal(shape, np.float32)
    picture = body - lungs * (0.5 - ribs) + noise
    return (np.clip(picture, 0, 1) * 255).astype(np.uint8)


def save_picture(pixels: np.ndarray, path: Path) -> None:
    """Save `pixels` in the format that the suffix of `path` names, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
