"""Splits by patient, in a table that only grows."""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from fusionlens.cohort.types import SPLITS
from fusionlens.errors import InputError
from fusionlens.spelling import patient_key
from fusionlens.storage.atomic import atomic_write
from fusionlens.study.schema import SplitSettings


def lasting_splits(table: pd.DataFrame, shares: SplitSettings, file: Path) -> pd.Series:
    """`assign_splits`, remembered in `file`. The study's seed has no say, so no order of runs changes a split."""
    if "split" in table:
        return _dictated(table)
    with FileLock(file.with_name(".lock-splits")):
        try:
            known = pd.read_parquet(file)["split"] if file.exists() else None
        except (ValueError, OSError) as error:
            raise InputError(f"{file} is damaged. Restore it: without it, patients could change split.") from error
        splits = assign_splits(table, shares, 0, known)
        lasting = splits if known is None else known.combine_first(splits)
        with atomic_write(file) as partial:
            lasting.to_frame().to_parquet(partial)
    return splits


def assign_splits(table: pd.DataFrame, shares: SplitSettings, seed: int, known: pd.Series | None = None) -> pd.Series:
    """Each patient's split. Those in `known` keep theirs; new ones are stratified by their highest label."""
    if "split" in table:
        return _dictated(table)
    strata = table.groupby("patient")["label"].max()
    known = pd.Series(dtype="str") if known is None else with_respelt(_one_split_a_patient(known), strata.index)
    wanted = np.array([1 - shares.validation - shares.test, shares.validation, shares.test])
    rng = np.random.default_rng(seed)
    assigned = [known]
    for _, members in strata.groupby(strata):
        new = rng.permutation(members.index.difference(known.index))
        already = known.reindex(members.index).value_counts().reindex(SPLITS, fill_value=0).to_numpy()
        short = np.maximum(wanted * len(members) - already, 1e-9)
        ends = np.rint(np.cumsum(short) / short.sum() * len(new)).astype(int)
        assigned.append(pd.Series(np.repeat(SPLITS, np.diff(ends, prepend=0)), index=new, dtype="str"))
    return pd.concat(assigned).sort_index().rename_axis("patient").rename("split")


def with_respelt(known: pd.Series, patients: pd.Index) -> pd.Series:
    """`known`, and those of `patients` whom it has under another spelling."""
    if (unknown := patients.difference(known.index)).empty:
        return known
    by_key = known.groupby(patient_key).first()
    return pd.concat([known, by_key.reindex(unknown.map(patient_key)).set_axis(unknown).dropna()])


def _one_split_a_patient(known: pd.Series) -> pd.Series:
    """Two spellings of one id may have been stored in two splits. One whom a model was fitted on is never tested."""
    earliest = known.map(SPLITS.index).groupby(patient_key).transform("min")
    return earliest.map(dict(enumerate(SPLITS))).astype("str")


def _dictated(table: pd.DataFrame) -> pd.Series:
    """Each patient's split, as the source's own column has it."""
    unnamed = table.loc[~table["split"].isin(SPLITS), ["id", "split"]]
    if len(unnamed):
        raise InputError(f"{len(unnamed)} rows have a split that is none of {', '.join(SPLITS)}.", unnamed)
    pairs = table[["patient", "split"]].drop_duplicates()
    repeated = pairs[pairs["patient"].duplicated(keep=False)]
    if len(repeated):
        raise InputError(
            f"{repeated['patient'].nunique()} patients are in more than one split, which would leak their labels.",
            repeated,
        )
    return pairs.set_index("patient")["split"].sort_index()
