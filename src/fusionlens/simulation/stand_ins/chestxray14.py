"""A stand-in for NIH ChestX-ray14: its table, and drawn radiographs in numbered folders."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.progress import progress
from fusionlens.simulation.stand_ins.chest import draw_chest, save_picture

_COLUMNS = [
    "Image Index", "Finding Labels", "Follow-up #", "Patient ID", "Patient Age", "Patient Gender", "View Position",
]  # fmt: skip


def write(folder: Path, patients: int, seed: int) -> None:
    """Write one to three radiographs for each patient, and the table with a row for each."""
    rng = np.random.default_rng(seed)
    rows = []
    for patient in progress(range(1, patients + 1), "Drawing radiographs"):
        age = int(rng.integers(18, 90))
        sex = rng.choice(["F", "M"])
        enlarged = rng.random() < 0.1 + age / 300
        image_folder = folder / f"images_{patient // 200 + 1:03}" / "images"
        for visit in range(rng.integers(1, 4)):
            name = f"{patient:08}_{visit:03}.png"
            findings = [finding for finding in ("Atelectasis", "Effusion") if rng.random() < 0.2]
            if enlarged:
                findings.append("Cardiomegaly")
            save_picture(draw_chest(enlarged, rng, (256, 256)), image_folder / name)
            labels = "|".join(sorted(findings)) or "No Finding"
            view = rng.choice(["PA", "AP"])
            rows.append((name, labels, visit, patient, age, sex, view))
    pd.DataFrame(rows, columns=_COLUMNS).to_csv(folder / "Data_Entry_2017_v2020.csv", index=False)
