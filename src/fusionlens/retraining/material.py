"""What a model is made from, by content: file times, the order of rows and the code's version have no say."""

import json
from dataclasses import dataclass
from hashlib import file_digest, sha256
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from fusionlens.cohort import DATE, Cohort
from fusionlens.cohort.outcomes import label_column
from fusionlens.models import model_files
from fusionlens.storage.fingerprints import fingerprint
from fusionlens.storage.mapped import each_row
from fusionlens.study import Study

# The settings that say where the data lie and how to read them count only through the cohort that they give.
_BESIDE_THE_POINT: dict[str, Any] = {
    **dict.fromkeys(("name", "title", "source", "data", "split", "model_card", "pipelines"), True),
    "training": {"accelerator", "devices", "nodes"},
    "audit": {"folds", "papers"},  # they change neither the stored model nor what the gates judge
    "model": {"weights", "file"},
    "inputs": {"__all__": {"column", "path", "table", "fit", "window", "bits", "copies"}},
}


@dataclass(frozen=True)
class Material:
    digest: str


def material_of(study: Study, cohort: Cohort) -> Material:
    """The digest of the settings, the cohort's content and the files of a study's own model."""
    # Without the defaults, so that a release which adds a setting does not make every study new.
    settings = study.model_dump(mode="json", exclude=_BESIDE_THE_POINT, exclude_defaults=True)
    settings = {key: value for key, value in settings.items() if value != {}}
    files = []
    for file in model_files(study):
        if file.is_file():
            with file.open("rb") as stream:
                files.append(file_digest(stream, "sha256").hexdigest())
    return Material(fingerprint(json.dumps(settings, sort_keys=True), files, cohort.classes, _rows(study, cohort)))


def _rows(study: Study, cohort: Cohort) -> str:
    """Without the rows' ids, which may be no more than their places in a file."""
    fields = [field for name, spec in cohort.inputs.items() for field in spec.fields(name)]
    groups = [name for name in (*study.subgroups, DATE) if name in cohort.table]
    table = cohort.table[sorted({"patient", "label", "split", *map(label_column, cohort.outcomes), *fields, *groups})]
    for name, pixels in cohort.pixels.items():
        sums = np.array([*(crc32(np.ascontiguousarray(image).data) for image in each_row(pixels)), -1])
        table = table.assign(**{name: sums[table[name].to_numpy(np.int64)]})
    return sha256(np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy()).tobytes()).hexdigest()
