"""A stand-in for breast MRI: drawn exams in every layout that the source reads, and their clinical table."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.progress import progress
from fusionlens.simulation.stand_ins.mri_files import AXIAL, SAGITTAL, Grid, multi_frame, save, save_nifti, series

LAYOUTS = ("series a phase", "one series", "multi-frame", "sagittal", "nifti")
_BREASTS = {"left": 80, "right": -80}  # x of each one's centre, in mm
_DENSITIES = ("fatty or scattered", "heterogeneous", "extreme")
_INDICATIONS = ("screening", "diagnostic", "known cancer")
_AMBIGUOUS_EVERY = 40


def write(folder: Path, patients: int, seed: int) -> None:
    """Write an exam for each patient under `exams/`, and `clinical.csv` with a row a breast."""
    rng = np.random.default_rng(seed)
    layouts = LAYOUTS if find_spec("nibabel") else LAYOUTS[:-1]
    rows = []
    for number in progress(range(1, patients + 1), "Drawing exams"):
        patient = f"{number:05}"
        age = int(rng.integers(28, 80))
        density = int(rng.integers(3))
        layout = layouts[number % len(layouts)] if number % _AMBIGUOUS_EVERY else "ambiguous"
        sides = [str(rng.choice(list(_BREASTS)))] if layout == "sagittal" else list(_BREASTS)
        malignant = {side: bool(rng.random() < 0.15 + age / 200) for side in sides}
        if layout == "sagittal":
            grid = Grid((10, 48, 48), (12, 3.5, 3.5), SAGITTAL, (_BREASTS[sides[0]], -10, 0))
        else:
            orientation = np.multiply(AXIAL, rng.choice([1, -1])).tolist()  # prone or supine
            grid = Grid((8, 48, 96), (12, 3.5, 3.5), orientation, (0, -10, 0))
        exam = f"exams/{patient}.nii.gz" if layout == "nifti" else f"exams/{patient}"
        write_exam(draw_phases(grid, malignant, density, rng), grid, layout, folder / exam, rng)
        for side, cancer in malignant.items():
            indication = rng.choice(_INDICATIONS, p=[0.3, 0.35, 0.35] if cancer else [0.6, 0.35, 0.05])
            stated_density = _DENSITIES[density] if rng.random() < 0.93 else "NA"
            stated_age = age if rng.random() < 0.97 else ""
            rows.append((patient, exam, side[0].upper(), int(cancer), stated_age, stated_density, indication))
    columns = ["patient", "exam", "side", "malignant", "age", "density", "indication"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "clinical.csv", index=False)


def draw_phases(grid: Grid, malignant: dict[str, bool], density: int, rng: np.random.Generator) -> np.ndarray:
    """One pre- and two post-contrast volumes. Cancers mostly enhance more than benign masses, and are larger."""
    points = grid.points().astype(np.float32)

    def ball(centre: np.ndarray, radius: float) -> np.ndarray:
        return np.clip((1 - np.square(points - centre).sum(axis=-1) / radius**2) * 3, 0, 1)

    tissue = np.clip((points[..., 1] - 35) / 10, 0, 1)  # the chest wall
    uptake = np.zeros(grid.shape)
    for side, cancer in malignant.items():
        centre = np.array([_BREASTS[side], 10, 0])
        breast = ball(centre, rng.uniform(62, 74))
        tissue = np.maximum(tissue, breast)
        uptake += breast * rng.gamma(2, 5 + 3 * density, grid.shape)
        if cancer or rng.random() < 0.4:
            radius = rng.uniform(11, 22) if cancer else rng.uniform(8, 13)
            strength = rng.normal(230, 60) if cancer else rng.normal(130, 50)
            position = centre + rng.uniform(-25, 25, 3) - (0, 15, 0)
            uptake += ball(position, radius) * max(strength, 20)
    phases = 30 + 300 * tissue + np.multiply.outer([0, 1, 0.8], uptake + 8 * tissue)
    gain = rng.lognormal(0, 0.4)  # MRI has no fixed unit
    return np.clip(gain * (phases + rng.normal(0, 5, phases.shape)), 0, 65535).astype(np.uint16)


def write_exam(phases: np.ndarray, grid: Grid, layout: str, path: Path, rng: np.random.Generator) -> None:
    """Save `phases` (phases, slices, rows, columns) at `path`, in one of `LAYOUTS` or as "ambiguous" slices."""
    exam = rng.bytes(8).hex()
    if layout == "nifti":
        save_nifti(phases, grid, path)
    elif layout == "multi-frame":
        save([multi_frame(phases, grid, exam, "dyn eTHRIVE", rng)], path)
    elif layout == "series a phase":
        for phase, name in enumerate(("ax 3d dyn", "Ph1/ax 3d dyn", "Ph2/ax 3d dyn")):
            time = f"10{10 + 2 * phase}00"
            save(series(phases[phase : phase + 1], grid, exam, name, AcquisitionTime=time), path / f"{phase + 3}")
        save(series(phases[:1] * 2, grid, exam, "ax t1", AcquisitionTime="100500"), path / "2")
    elif layout == "sagittal":  # only the instance numbers tell the phases apart
        save(series(phases, grid, exam, "Dynamic-3dfgre", TriggerTime=0), path)
        save(series(phases[:1] // 2, grid, exam, "T2-FSE-Sagittal", RepetitionTime=4000, EchoTime=85), path)
    else:
        slices = list(series(phases, grid, exam, "dyn", TemporalPositionIdentifier=lambda phase: phase + 1))
        for dataset, number in zip(slices, rng.permutation(len(slices)), strict=True):
            dataset.InstanceNumber = int(number) + 1
            if layout == "ambiguous":  # as after an anonymiser
                del dataset.TemporalPositionIdentifier
        save(slices, path)
