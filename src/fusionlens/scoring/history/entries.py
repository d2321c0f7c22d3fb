"""A batch as sums, and the file that keeps those of all batches.

An entry is one day of one batch under one model. It has no row of any patient. But the sums of a small batch describe
few patients, so the file is patient data, and only `pools` of entries are shared. Its columns are
    content, model, outcome: together they tell an entry from all others; `outcome` is empty for a study with one label
    version: the model's in the registry
    day: of the rows, or else of the run; batch: the same for all of a batch's days; scored: when it was first scored
    rows, worth: the rows, and how many independent patients they are worth
    flagged, out_of_range, incomplete, with_risk: counts of rows; risk, risk_squared: sums
    patients: a sketch, by which patients count once over several entries
    incomplete_patients, complete_patients, refused_patients, accepted_patients: the same, to tell a small group
    inputs, marks, usual, usual_patients, marked, counted: lists, with a place for each share of `row_marks`
"""

from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
from filelock import FileLock

from fusionlens import privacy
from fusionlens.cohort import DATE, Cohort
from fusionlens.errors import InputError
from fusionlens.inputs.norms.shares import independent_patients
from fusionlens.spelling import patient_key
from fusionlens.storage.atomic import atomic_write
from fusionlens.storage.mapped import each_row

_SKETCH_SIZE = 256  # hashes; so many patients are counted exactly, and more to within about 6%
_HASHES = 2**32
_KEY = ["content", "model", "outcome"]
# For each count that may describe a small group: the sketches of the patients whom it counts, and of the others.
SIDES = {
    "incomplete": ("incomplete_patients", "complete_patients"),
    "out_of_range": ("refused_patients", "accepted_patients"),
}
_LIST_TYPES = {
    **dict.fromkeys(("patients", *SIDES["incomplete"], *SIDES["out_of_range"], "counted"), np.int64),
    **dict.fromkeys(("usual", "usual_patients", "marked"), np.float64),
    **dict.fromkeys(("inputs", "marks"), object),
}


def batch_entries(cohort: Cohort, scores: pd.DataFrame, marks: pd.DataFrame, usual: pd.DataFrame) -> pd.DataFrame:
    """The entries of a scored batch, without what only the run knows. `day` is NaT if the batch has no dates.

    Args:
        scores: the table of the cohort's scores.
        marks, usual: as from `row_marks`.
    """
    contents = _row_contents(cohort)
    patients = _patient_hashes(cohort.table["patient"], contents)
    dates = cohort.table[DATE] if DATE in cohort.table else pd.Series(pd.NaT, cohort.table.index, "datetime64[ms]")
    dates = dates.fillna(dates.median()).dt.normalize()
    binary = len(cohort.classes) == 2
    risks = scores["risk"].to_numpy(float) if binary else np.full(len(scores), np.nan)
    flagged = (scores["prediction"] == cohort.classes[1]).to_numpy(float) if binary else risks
    incomplete = (scores["missing"] != "").to_numpy()
    out_of_range = scores["out_of_range"].to_numpy()
    marked = marks.to_numpy(np.float32)
    of_the_model = {
        "inputs": np.array([name for name, _ in marks.columns], object),
        "marks": np.array([what for _, what in marks.columns], object),
        "usual": usual.loc["share"].to_numpy(float),
        "usual_patients": usual.loc["patients"].to_numpy(float),
    }
    entries = []
    for rows in dates.groupby(dates.fillna(pd.Timestamp(0))).indices.values():
        sums = {
            "content": sha256(np.sort(contents[rows]).tobytes()).hexdigest()[:16],
            "day": dates.iloc[rows[0]],
            "rows": len(rows),
            "worth": float(independent_patients(pd.factorize(patients[rows])[0])),
            "flagged": flagged[rows].sum(),
            "out_of_range": out_of_range[rows].sum(),
            "incomplete": incomplete[rows].sum(),
            "with_risk": np.count_nonzero(~np.isnan(risks[rows])),
            "risk": np.nansum(risks[rows]),
            "risk_squared": np.nansum(risks[rows] ** 2),
            "patients": _sketch([patients[rows]]),
            **_sides("incomplete", patients[rows], incomplete[rows]),
            **_sides("out_of_range", patients[rows], out_of_range[rows]),
            "marked": np.nansum(marked[rows], axis=0, dtype=float),
            "counted": (~np.isnan(marked[rows])).sum(0),
        }
        entries.append(sums | of_the_model)
    return pd.DataFrame(entries).astype({"day": "datetime64[ms]"})


def stamped(
    entries: pd.DataFrame, model_id: str, version: int | None, now: datetime, outcome: str = ""
) -> pd.DataFrame:
    """A batch's entries as the history keeps them. Without dates of its own, the batch is of the day of `now`."""
    # Stored scores give their lists back as tuples, and an empty one has no type that later entries could share.
    lists = {name: [np.array(cell, kind) for cell in entries[name]] for name, kind in _LIST_TYPES.items()}
    return entries.assign(
        **{name: pd.Series(cells, entries.index, object) for name, cells in lists.items()},
        day=entries["day"].fillna(pd.Timestamp(now.date())),
        batch=sha256("".join(entries["content"]).encode()).hexdigest()[:16],
        model=model_id,
        outcome=outcome,
        version=pd.array([version] * len(entries), "Int64"),
        scored=pd.Timestamp(now.timestamp(), unit="s").as_unit("us"),  # in UTC, which never steps back
    )


def add_entries(file: Path, entries: pd.DataFrame) -> None:
    """Add `stamped` entries to the history in `file`, unless it has them. Any number of runs may do so at once."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(".lock-history")):
        if file.exists():
            entries = pd.concat([read_entries(file), entries], ignore_index=True)
        entries = entries.assign(version=entries.groupby("model")["version"].transform("last"))
        with atomic_write(file) as partial:
            entries.drop_duplicates(_KEY).to_parquet(partial, index=False)


def read_entries(file: Path) -> pd.DataFrame:
    """The history in `file`, in the order in which it was scored.

    Raises:
        InputError: if the file is damaged.
    """
    try:
        return pd.read_parquet(file)
    except (ValueError, OSError) as error:
        raise InputError(f"{file} is damaged. Restore it, or delete it to start the history again.") from error


def distinct_patients(sketches: Iterable[np.ndarray]) -> float:
    """The number of patients in all these sketches together, from the smallest hashes (Bar-Yossef and others 2002).

    >>> distinct_patients([np.array([7, 90]), np.array([90, 412])])
    3
    """
    smallest = _sketch(sketches)
    if len(smallest) < _SKETCH_SIZE:
        return len(smallest)
    return (_SKETCH_SIZE - 1) * _HASHES / float(smallest[-1])


def _sketch(hashes: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *hashes]))[:_SKETCH_SIZE].astype(np.int64)


def _sides(count: str, patients: np.ndarray, is_counted: np.ndarray) -> dict[str, np.ndarray]:
    sketches = (_sketch([patients[members]])[: privacy.SMALLEST_GROUP] for members in (is_counted, ~is_counted))
    return dict(zip(SIDES[count], sketches, strict=True))


def _row_contents(cohort: Cohort) -> np.ndarray:
    """A hash of each row's patient, date and inputs. Its place in the file has no say."""
    table = cohort.table
    fields = [field for name, spec in cohort.inputs.items() for field in spec.fields(name)]
    contents = table.filter([*sorted(fields), DATE]).assign(
        patient=table["patient"].mask(_is_numbered(table["patient"]))
    )
    for name, pixels in cohort.pixels.items():
        checksums = np.array([*(crc32(np.ascontiguousarray(one).data) for one in each_row(pixels)), -1])
        contents[name] = checksums[table[name].to_numpy(np.int64)]
    return pd.util.hash_pandas_object(contents, index=False).to_numpy()


def _patient_hashes(patients: pd.Series, contents: np.ndarray) -> np.ndarray:
    """Rows without ids are told apart by their contents, or every batch would have the same patients."""
    keys = patients.map(patient_key).astype("str")
    repeats = pd.Series(contents).groupby(contents).cumcount().to_numpy(np.uint64)
    by_id = pd.util.hash_array(keys.to_numpy(object))
    return (np.where(_is_numbered(patients), pd.util.hash_array(contents + repeats), by_id) % _HASHES).astype(np.int64)


def _is_numbered(patients: pd.Series) -> pd.Series:
    return patients.str.fullmatch(r"row \d+")
