"""Project a subtraction, give each breast its own picture, and make that a model's input."""

from dataclasses import dataclass, field

import numpy as np

from fusionlens.inputs.imaging.decoding import resize
from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.sources.breast.subtraction import Subtraction

CLIPPED_PERCENT = 0.5
_BOTH_BREASTS = 260  # mm from side to side; no exam of one breast is this wide
_X, _Y, _Z = range(3)
_PLANES = ("sagittal", "coronal", "axial")
# By plane: the patient's axis, and its sign, along which a picture's rows and then its columns grow.
_UPRIGHT = {"sagittal": ((_Z, -1), (_Y, 1)), "coronal": ((_Z, -1), (_X, 1)), "axial": ((_Y, 1), (_X, 1))}


@dataclass(frozen=True, eq=False)
class BreastMip:
    """The maximum-intensity projection (MIP) of one breast's enhancement, as `breast_mips` returns it.

    Attributes:
        side: "left" or "right".
        max_intensity: The highest value of `projection`, so before clipping.
        plane: "axial", "sagittal" or "coronal".
        slices: How many slices were projected.
        image: The model's input: (size, size), float32 from 0 to 1.
        projection: The MIP in the scanner's units and pixels, turned as radiologists view it.
    """

    side: str
    max_intensity: float
    plane: str
    slices: int
    image: np.ndarray = field(repr=False)
    projection: np.ndarray = field(repr=False)


def project(subtraction: Subtraction, size: int, front: float) -> list[BreastMip]:
    """Each breast's MIP along the slice normal. Of the field from front to back, the share `front` is kept."""
    normal = np.cross(subtraction.across, subtraction.down)
    if not np.linalg.norm(normal) > 0:
        raise UnusableExamError("the slices do not say where in the patient they lie")
    plane = _PLANES[np.abs(normal).argmax()]
    values, steps = _upright(subtraction, plane)
    spacing = np.linalg.norm(steps, axis=1)
    rows, columns = subtraction.values.shape[1:]
    centres = subtraction.corners + (rows - 1) / 2 * subtraction.down + (columns - 1) / 2 * subtraction.across
    depths = centres @ (normal / np.linalg.norm(normal))
    if plane == "sagittal":
        x = centres[:, _X]
    else:
        columns_from_centre = np.arange(values.shape[2]) - (values.shape[2] - 1) / 2
        x = centres[:, _X].mean() + columns_from_centre * steps[1, _X]
    mips = []
    for side, part in _sides(x, subtraction.laterality, plane).items():
        _require_even_spacing(depths[part] if plane == "sagittal" else depths)
        breast = values[_span(part)] if plane == "sagittal" else values[:, :, _span(part)]
        if plane == "coronal" and centres[0, _Y] > centres[-1, _Y]:
            breast = breast[::-1]
        breast = _front_part(breast, plane, front)
        projection = breast.max(axis=0)
        image = model_input(projection, size, (spacing[0], spacing[1]))
        mips.append(BreastMip(side, float(projection.max()), plane, len(breast), image, projection))
    return mips


def _front_part(breast: np.ndarray, plane: str, front: float) -> np.ndarray:
    backward_axis = {"coronal": 0, "axial": 1, "sagittal": 2}[plane]
    depth = max(1, round(front * breast.shape[backward_axis]))
    kept, _ = np.split(breast, [depth], axis=backward_axis)
    return kept


def model_input(projection: np.ndarray, size: int, spacing: tuple[float, float] = (1, 1)) -> np.ndarray:
    """Clip the brightest pixels, scale to 0..1, and resize, with black margins so that shapes stay true."""
    low = projection.min()
    high = np.percentile(projection, 100 - CLIPPED_PERCENT)
    high = high if high > low else max(projection.max(), low + 1e-6)
    scaled = np.clip((projection - low) / (high - low), 0, 1).astype(np.float32)
    side = max(np.multiply(scaled.shape, spacing))
    margins = [round(side / step) - length for step, length in zip(spacing, scaled.shape, strict=True)]
    square = np.pad(scaled, [(margin // 2, margin - margin // 2) for margin in margins])
    return np.clip(resize(square, size), 0, 1)


def _upright(subtraction: Subtraction, plane: str) -> tuple[np.ndarray, np.ndarray]:
    """The same values whichever way they were stored, and the steps from row to row and from column to column."""
    values = subtraction.values
    steps = np.array([subtraction.down, subtraction.across])
    directions = np.abs(steps) / np.linalg.norm(steps, axis=1, keepdims=True)
    downward_axis, _ = _UPRIGHT[plane][0]
    if directions[:, downward_axis].argmax() == 1:
        values = values.transpose(0, 2, 1)
        steps = steps[::-1]
    for at, (axis, sign) in enumerate(_UPRIGHT[plane]):
        if steps[at, axis] * sign < 0:
            values = np.flip(values, at + 1)
            steps[at] = -steps[at]
    return values, steps


def _sides(x: np.ndarray, laterality: str | None, plane: str) -> dict[str, np.ndarray]:
    """Which columns, or sagittal slices, show each breast. The scanner's x = 0 runs between the cups of the coil."""
    width = np.ptp(x)
    centre = (x.min() + x.max()) / 2
    straddles = abs(centre) < width / 4
    # A field that begins at exactly 0 has lost its origin in a conversion.
    unplaced = np.isclose([x.min(), x.max()], 0, atol=1e-6).any() and plane != "sagittal"
    if width >= _BOTH_BREASTS or ((straddles or unplaced) and not laterality):
        midline = 0 if straddles else centre
        return {"left": x > midline, "right": x <= midline}
    side = "left" if centre > 0 else "right"
    if laterality and laterality != side and not (straddles or unplaced):
        raise UnusableExamError("the side that the files name contradicts their geometry")
    return {laterality or side: np.ones(len(x), bool)}


def _span(part: np.ndarray) -> slice:
    return slice(part.argmax(), part.argmax() + part.sum())


def _require_even_spacing(depths: np.ndarray) -> None:
    gaps = np.abs(np.diff(depths))
    if len(gaps) and gaps.max() > 1.5 * np.median(gaps):
        raise UnusableExamError("some slices of the dynamic series are missing")
