"""Folds by patient, in a table that only grows, and the split that each refit trains on."""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from fusionlens.cohort.splits import with_respelt
from fusionlens.cohort.types import SPLITS
from fusionlens.errors import InputError
from fusionlens.head.folds import deal
from fusionlens.storage.atomic import atomic_write
from fusionlens.study.schema import SplitSettings

TRAIN, VALIDATION, TEST = range(len(SPLITS))


def lasting_folds(table: pd.DataFrame, count: int, file: Path, *, test_first: bool) -> np.ndarray:
    """Each row's fold, from `assign_folds`. `file` remembers every patient's, for each number of folds."""
    column = f"of_{count}"
    with FileLock(file.with_name(".lock-folds")):
        try:
            stored = pd.read_parquet(file) if file.exists() else pd.DataFrame(index=pd.Index([], dtype="str"))
        except (ValueError, OSError) as error:
            raise InputError(f"{file} is damaged. Restore it, or delete it to have the folds dealt again.") from error
        known = stored[column].dropna() if column in stored else None
        folds = assign_folds(table, count, known, test_first=test_first)
        stored = stored.drop(columns=column, errors="ignore").join(folds.astype("Int8").rename(column), how="outer")
        with atomic_write(file) as partial:
            stored.rename_axis("patient").to_parquet(partial)
    return table["patient"].map(folds).to_numpy(np.int64)


def assign_folds(table: pd.DataFrame, count: int, known: pd.Series | None = None, *, test_first: bool) -> pd.Series:
    """Each patient's fold, from 0. Those in `known` keep theirs; new ones are stratified by their highest label.

    Args:
        test_first: put new test patients, and no others, in fold 0. The stored model can then serve for that fold.
    """
    patients = table.groupby("patient").agg(stratum=("label", "max"), split=("split", "first"))
    known = pd.Series(dtype=int) if known is None else with_respelt(known, patients.index)
    folds = known.reindex(patients.index).fillna(-1).to_numpy(np.int64, copy=True)
    strata = patients["stratum"].to_numpy()
    rng = np.random.default_rng(0)
    if test_first:
        folds[(folds < 0) & (patients["split"] == "test").to_numpy()] = 0
        others = folds != 0
        folds[others] = 1 + deal(strata[others], np.maximum(folds[others] - 1, -1), count - 1, rng)
    else:
        folds = deal(strata, folds, count, rng)
    left = known.drop(patients.index, errors="ignore").astype(int)
    return pd.concat([left, pd.Series(folds, patients.index)]).sort_index()


def refit_split(
    table: pd.DataFrame, fold_of_row: np.ndarray, fold: int, count: int, shares: SplitSettings
) -> np.ndarray:
    """Each row's place in `SPLITS` for the refit that `fold` tests.

    The other patients are divided between training and validation as the study's split divides them. Validation
    takes the next folds in turn, so that different refits validate on different patients.
    """
    patients = table.assign(fold=fold_of_row).groupby("patient").agg(stratum=("label", "max"), fold=("fold", "first"))
    patients["turn"] = (patients["fold"] - fold) % count
    patients["tie_break"] = pd.util.hash_array(patients.index.to_numpy(object))
    others = patients[patients["turn"] > 0].sort_values(["turn", "tie_break"])
    by_stratum = others.groupby("stratum")["turn"]
    sizes = by_stratum.transform("size")
    wanted = np.minimum(np.maximum(np.rint(sizes * shares.validation / (1 - shares.test)), 1), sizes - 1)
    split = pd.Series(np.where(by_stratum.cumcount() < wanted, VALIDATION, TRAIN), others.index)
    return table["patient"].map(split).fillna(TEST).to_numpy(np.int8)
