"""A small audited model of a table with dates, which are written day first."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.auditing.answers import ask_all
from fusionlens.auditing.plan import plan_folds
from fusionlens.auditing.refits import Refits, study_folds
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.auditing.stored import StoredAudit
from fusionlens.models import train
from fusionlens.study import Study
from fusionlens.workflows.ingest import build_cohort

STUDY = {
    "data": {"kind": "table", "date": "Seen", "label": {"column": "label", "names": ["well", "ill"]}},
    "inputs": {"lab": {"kind": "number"}, "age": {"kind": "number"}, "sex": {"kind": "category"}},
    "subgroups": ["sex"],
    "split": {"by": "date", "test": 0.4},
    "audit": {"compare": [], "operating_point": {"flag_rate": 0.4}},
}


def ward_patients(rows, seed, days=366, broken_from=None):
    """From the day `broken_from`, the lab value tells nothing. One patient in five lacks their age."""
    rng = np.random.default_rng(seed)
    lab, age, other = rng.normal(size=(3, rows))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(days, size=rows), "D")
    return pd.DataFrame(
        {
            "patient": [f"{seed}-P{number}" for number in range(rows)],
            "Seen": dates.strftime("%d/%m/%Y"),
            "lab": 5 + (np.where(dates >= broken_from, other, lab) if broken_from else lab),
            "age": np.where(rng.random(rows) < 0.2, np.nan, 60 + 10 * age),
            "sex": rng.choice(["F", "M"], rows),
            "label": (rng.random(rows) < expit(1.5 * lab + 0.7 * age - 1)).astype(int),
        }
    )


@cache
def audited_ward():
    with TemporaryDirectory() as name:
        folder = Path(name)
        ward_patients(3000, 0).to_csv(folder / "table.csv", index=False)
        study = Study(name="ward", source=folder, **STUDY)
        cohort = build_cohort(study, folder)
        plan = plan_folds(study, cohort, folder / "folds.parquet")
    model = train(cohort, study)
    features = model.encode(cohort)
    answers = ask_all(study_folds(study, model, features, plan, Refits()), QuestionSettings.of(study, cohort.inputs))
    return StoredAudit.of(study, cohort, model, features, answers)
