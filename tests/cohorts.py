"""A small cohort with every kind of input, for the tests of several packages."""

import numpy as np
import pandas as pd

from fusionlens.cohort import DecodedInputs, SourceRows, assemble
from fusionlens.cohort.splits import assign_splits
from fusionlens.study import Study
from fusionlens.study.loading import amended

STUDY = Study(
    name="toy",
    data={"kind": "table"},
    inputs={
        "age": {"kind": "number"},
        "scan": {"kind": "image", "size": 16, "width": 3},
        "sex": {"kind": "category"},
    },
    training={"max_epochs": 6, "batch_size": 32, "learning_rate": 0.01, "accelerator": "cpu"},
    network={"hidden": [8, 8]},
)


def toy(rows=300, classes=2, gaps=0.0, **changes):
    """The class shows in the scan's brightness and in age. Sex is noise."""
    study = amended(STUDY, changes)
    rng = np.random.default_rng(0)
    label = rng.integers(classes, size=rows)
    size = study.inputs["scan"].size if "scan" in study.inputs else 16
    pixels = rng.normal(
        80 + 25 * label[:, None, None, None] + rng.normal(0, 8, (rows, 1, 1, 1)), 20, (rows, 1, size, size)
    )
    table = pd.DataFrame(
        {
            "id": [f"case{row}" for row in range(rows)],
            "patient": [f"person{row // 2}" for row in range(rows)],
            "label": label,
            "age": np.where(rng.random(rows) < gaps, np.nan, rng.normal(50 + 10 * label, 8)),
            "sex": pd.Series(rng.choice(["F", "M"], rows, p=[0.3, 0.7])).mask(rng.random(rows) < gaps),
        }
    )
    positions = pd.DataFrame({"scan": np.where(rng.random(rows) < gaps, -1, np.arange(rows))})
    images = (
        DecodedInputs({"scan": pixels.clip(0, 255).astype(np.uint8)}, positions) if "scan" in study.inputs else None
    )
    index = SourceRows(table, study.inputs, tuple("abc"[:classes]))
    return assemble(index, images, assign_splits(table, study.split, 0)), study


def head_and_samples(study, model, features):
    """The arguments of `fl.audit` for a study's single split."""
    samples = (features.sample(split, study.subgroups) for split in ("validation", "test"))
    return model.audited_head(features), *samples
