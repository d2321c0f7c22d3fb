"""A table through the library's own steps, for the tests of input kinds."""

import numpy as np
import pandas as pd

from benchmarks.wrong_inputs import shared_audit
from fusionlens.auditing.stored import StoredAudit
from fusionlens.scoring import Scorer
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index


def with_cases(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an id, a patient and a split for each row."""
    ids = [f"case-{row}" for row in range(len(table))]
    return table.assign(id=ids, patient=ids, split=np.resize(["train"] * 3 + ["validation", "test"], len(table)))


def study_of(folder, inputs, **settings):
    return Study(name="ward", source=folder, data={"kind": "table", "split": "split"}, inputs=inputs, **settings)


def cohort_of(study, table):
    """The labelled cohort of `table`, by way of a CSV file."""
    table.to_csv(study.source / "cases.csv", index=False)
    return decoded_cohort(read_index(study, study.source / "work"), study.source / "work")


def new_patients(study, model, table):
    rows = read_index(study.model_copy(update={"inputs": model.inputs}), study.source, labelled=False, frame=table)
    return decoded_cohort(rows, study.source / "new")


def stored_and_served(study, cohort, model):
    """The audit with its reference rows, and a scorer that has only what `model/` holds."""
    answers = shared_audit(study, cohort, model).model.results
    audit = StoredAudit.of(study, cohort, model, model.encode(cohort), answers)
    records.save(audit.model, study.source / "model")
    return audit, Scorer(StoredAudit.load_shared(study.source / "model"))
