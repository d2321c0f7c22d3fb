"""Splits by patient, in a table that only grows."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from fusionlens.cohort.dated_splits import Starts, first_dates, period_starts, splits_from
from fusionlens.cohort.types import SPLITS
from fusionlens.errors import InputError
from fusionlens.spelling import patient_key
from fusionlens.storage.atomic import atomic_write
from fusionlens.study.schema import SplitSettings


def lasting_splits(table: pd.DataFrame, shares: SplitSettings, file: Path) -> pd.Series:
    """`assign_splits`, remembered in `file`. The study's seed has no say, so no order of runs changes a split.

    By date, the periods move forward as later patients arrive, and never back.

    Raises:
        InputError: if `file` is damaged, or `shares` asks for a split that would test patients who were trained on.
    """
    if "split" in table and shares.by != "date":
        return _dictated(table)
    with FileLock(file.with_name(".lock-splits")):
        try:
            stored = pd.read_parquet(file) if file.exists() else None
        except (ValueError, OSError) as error:
            raise InputError(f"{file} is damaged. Restore it: without it, patients could change split.") from error
        known = None if stored is None else stored["split"]
        periods = {} if stored is None else stored.attrs
        if stored is not None and bool(periods) != (shares.by == "date"):
            raise _too_late(file, f"were split by {'date' if periods else 'patient, at random'}", "split.by")
        if shares.by == "date":
            firsts = first_dates(table)
            starts = _lasting_starts(firsts, shares, periods, file)
            periods = {"starts": [f"{day:%Y-%m-%d}" for day in starts], "shares": [shares.validation, shares.test]}
            splits = splits_from(firsts, starts, _known_among(known, firsts.index))
        else:
            splits = assign_splits(table, shares, 0, known)
        if known is None:
            lasting = splits.to_frame()
        else:
            lasting = (splits.combine_first(known) if periods else known.combine_first(splits)).to_frame()
        lasting.attrs = periods
        with atomic_write(file) as partial:
            lasting.to_parquet(partial)
    return splits


def assign_splits(table: pd.DataFrame, shares: SplitSettings, seed: int, known: pd.Series | None = None) -> pd.Series:
    """Each patient's split. Those in `known` keep theirs; new ones are stratified by their highest label.

    By date, a patient without any has no split, and `without_mixed_periods` must follow.
    """
    if shares.by == "date":
        firsts = first_dates(table)
        return splits_from(firsts, period_starts(firsts, shares), _known_among(known, firsts.index))
    if "split" in table:
        return _dictated(table)
    strata = table.groupby("patient")["label"].max()
    known = _known_among(known, strata.index)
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


def _known_among(known: pd.Series | None, patients: pd.Index) -> pd.Series:
    return pd.Series(dtype="str") if known is None else with_respelt(_one_split_a_patient(known), patients)


def _lasting_starts(firsts: pd.Series, shares: SplitSettings, periods: dict[Any, Any], file: Path) -> Starts:
    """The periods' first days: as `shares` has them, or as `periods` of an earlier run had them if that is later."""
    wanted = period_starts(firsts, shares)
    if not periods:
        return wanted
    validation, test = (max(day, pd.Timestamp(before)) for day, before in zip(wanted, periods["starts"], strict=True))
    if (validation, test) != wanted and periods["shares"] != [shares.validation, shares.test]:
        raise _too_late(file, "were split by date with smaller shares", "split")
    return validation, test


def _too_late(file: Path, past: str, setting: str) -> InputError:
    return InputError(
        f"`{setting}` cannot be obeyed: this study's patients {past}, and {file} keeps a model from being tested on "
        "patients whom an earlier one was trained on. Give the study another name, or use another data folder."
    )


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
