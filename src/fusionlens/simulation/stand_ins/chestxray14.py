"""A stand-in for NIH ChestX-ray14: its table, and drawn radiographs in numbered folders."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.progress import progress
from fusionlens.simulation.stand_ins.chest import draw_chest, save_picture


def write(folder: Path, patients: int, seed: int) -> None:
    rng, rows = np.random.default_rng(seed), []
    for patient in progress(range(1, patients + 1), "Drawing radiographs"):
        age, sex = int(rng.integers(18, 90)), rng.choice(["F", "M"])
        enlarged = rng.random() < 0.1 + age / 300
        for visit in range(rng.integers(1, 4)):
            name = f"{patient:08}_{visit:03}.png"
            findings = [name for name in ("Atelectasis", "Effusion") if rng.random() < 0.2]
            findings = sorted(findings + ["Cardiomegaly"] * enlarged)
            save_picture(
                draw_chest(enlarged, rng, (256, 256)), folder / f"images_{patient // 200 + 1:03}/images" / name
            )
            rows.append((name, "|".join(findings) or "No Finding", visit, patient, age, sex, rng.choice(["PA", "AP"])))
    columns = ["Image Index", "Finding Labels", "Follow-up #", "Patient ID", "Patient Age", "Patient Gender"]
    pd.DataFrame(rows, columns=[*columns, "View Position"]).to_csv(folder / "Data_Entry_2017_v2020.csv", index=False)
