"""Join a clinical table, with a row a breast, to the MIPs of the exams that it names."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from fusionlens import privacy
from fusionlens.cohort import SourceRows
from fusionlens.cohort.copies import refuse_copies
from fusionlens.errors import InputError
from fusionlens.inputs import CategoryInput, FileKind, file_inputs
from fusionlens.sources.breast.cache import READY_MADE, Outcome, Stored, stored_mips
from fusionlens.sources.breast.contact_sheet import write_contact_sheet
from fusionlens.sources.breast.exam import exam_files
from fusionlens.sources.breast.folders import exams_by_patient
from fusionlens.sources.flow import Flow
from fusionlens.sources.table import CaseTable, TableSettings, locate, read_cases
from fusionlens.spelling import fold
from fusionlens.storage.atomic import write_text
from fusionlens.study import Study
from fusionlens.study.loading import source_settings

logger = logging.getLogger(__name__)

MAXIMUM = "max_intensity"
_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_NOT_THERE = "the exam's folder or file does not exist, or may not be read"


class BreastSettings(TableSettings):
    side: str = "side"  # needed where an exam shows both breasts
    post: PositiveInt = 1  # this and the next two are options of `breast_mips`
    series: re.Pattern[str] | None = None
    front: float = Field(1, gt=0, le=1)
    balance: bool = False  # keep as many benign breasts as malignant ones, as published


def files(study: Study) -> Iterable[Path]:
    settings = source_settings(BreastSettings, study)
    cases = locate(study, settings)
    name, _ = _image_input(study)
    exams = _existing(_read(cases, study, settings, labelled=False).table[name])
    return [*cases.files, *(file for exam in exams for file in exam_files(Path(exam)))]


def index(study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None) -> SourceRows:
    settings = source_settings(BreastSettings, study)
    name, spec = _image_input(study)
    clinical = _read(locate(study, settings, frame), study, settings, labelled=labelled)
    inputs = {one: clinical.inputs[one] if one != "side" else own for one, own in study.inputs.items()}
    rows = _with_ids(clinical.table, settings, labelled)
    if labelled and spec.copies == "stop":
        refuse_copies(rows, spec, rows[name], rows[name])
    mips = _mips(rows[name], rows["side"], settings, spec.shape[-1], work / "mips")
    set_aside = rows[["id", name]].assign(reason=mips["reason"]).dropna()
    rows[name] = mips["path"]
    if MAXIMUM in study.inputs:  # a ready-made MIP may have been scaled since, so the table knows better
        stated = rows[MAXIMUM].where(rows[name].isna() | rows[name].str.endswith(f"{READY_MADE}.npy"))
        rows[MAXIMUM] = stated.fillna(mips["max_intensity"])
    if not labelled:
        rows["problem"] = (rows["problem"] + (" There is no MIP: " + mips["reason"] + ".").fillna("")).str.strip()
        notes = (*clinical.notes, *_mixed_planes(mips["plane"], rows["patient"]))
        return replace(clinical, table=rows, inputs=inputs, notes=notes)

    _refuse_unusable(rows, name, spec, set_aside)
    _write_for_checking(rows, name, mips["plane"], set_aside, clinical.classes, work / "check")
    flow = Flow("Breasts", rows)
    for reason in mips["reason"].value_counts().index:
        flow.keep(mips["reason"][flow.rows.index] != reason, f"Set aside: {reason}")
    if settings.balance:
        fewest = flow.rows["label"].value_counts().min()
        drawn = flow.rows.groupby("label").sample(fewest, random_state=0).index
        flow.keep(flow.rows.index.isin(drawn), "Left out at random to balance the classes")
    steps = (*clinical.flow, *flow.steps[1:])
    notes = (*clinical.notes, *_mixed_planes(mips["plane"][flow.rows.index], flow.rows["patient"]))
    return replace(clinical, table=flow.rows.reset_index(drop=True), inputs=inputs, flow=steps, notes=notes)


def _mixed_planes(planes: pd.Series, patients: pd.Series) -> list[str]:
    """A sentence for the report if the MIPs were projected in several planes."""
    counts = planes.value_counts()
    if len(counts) < 2:
        return []
    groups = [planes == plane for plane in counts.index] + [planes.isna()]
    hidden = privacy.hidden_groups([privacy.group_size(members, patients) for members in groups])[:-1]
    parts = [f"{count:,} {plane}" for plane, count in counts[~hidden].items()]
    if hidden.any():
        parts.append("some in planes too rare to count apart")
    text = (
        f"The MIPs are in mixed planes: {', '.join(parts)}. A model can tell them apart, and may learn the plane in "
        "place of the disease. The contact sheet names each one's plane."
    )
    logger.warning(text)
    return [text]


def _mips(exams: pd.Series, sides: pd.Series, settings: BreastSettings, size: int, folder: Path) -> pd.DataFrame:
    """For each row, the `path`, `max_intensity` and `plane` of its MIP, or the `reason` why its exam gives none."""
    series = settings.series.pattern if settings.series else None
    options = {"size": size, "post": settings.post, "series": series, "front": settings.front}
    outcomes = stored_mips(_existing(exams), folder, options)
    chosen = [_breast(outcomes.get(exam, _NOT_THERE), side) for exam, side in zip(exams, sides, strict=True)]
    mips = pd.DataFrame(
        [(None, np.nan, None, one) if isinstance(one, str) else (*one, None) for one in chosen],
        columns=[*Stored._fields, "reason"],
    ).astype({"path": "str", "max_intensity": float, "plane": "str", "reason": "str"})
    return mips.assign(reason=mips["reason"].mask(exams.isna()))


def _existing(exams: pd.Series) -> list[str]:
    return [exam for exam in exams.dropna().unique() if os.access(exam, os.R_OK)]


def _refuse_unusable(rows: pd.DataFrame, name: str, spec: FileKind, set_aside: pd.DataFrame) -> None:
    if rows[name].isna().all():
        if set_aside["reason"].eq(_NOT_THERE).all():
            raise InputError(
                "None of the table's exams exists: the join is empty. Give their paths in the column "
                f"{spec.column_names(name)[0]!r}, or name each exam's folder as its patient.",
                set_aside,
            )
        raise InputError(f"No exam can be used. The commonest reason: {set_aside['reason'].mode()[0]}.", set_aside)
    if (twice := rows[name].notna() & rows.duplicated([name, "patient"], keep=False)).any():
        raise InputError(f"{twice.sum():,} rows are duplicates: they name the same breast.", rows.loc[twice, ["id"]])


def _image_input(study: Study) -> tuple[str, FileKind]:
    images = list(file_inputs(study.inputs).items())
    if len(images) != 1:
        raise InputError(f"A breast study has one image input, the MIP; study {study.name!r} has {len(images)}.")
    return images[0]


def _read(cases: CaseTable, study: Study, settings: BreastSettings, *, labelled: bool) -> SourceRows:
    inputs = {**study.inputs, "side": CategoryInput(kind="category", column=settings.side)}
    name, spec = _image_input(study)
    may_lack = ("side", MAXIMUM) if spec.path else ("side", MAXIMUM, name)
    clinical = read_cases(cases, settings, inputs, study.subgroups, labelled=labelled, may_lack=may_lack)
    if clinical.table[name].isna().all():
        folder = cases.files[0].parent if cases.files else cases.folder
        clinical.table[name] = exams_by_patient(clinical.table["patient"], folder)
    return clinical


def _with_ids(rows: pd.DataFrame, settings: BreastSettings, labelled: bool) -> pd.DataFrame:
    """Sides in one spelling and, where the table has no ids, ones that name the patient and the side."""
    sides = rows["side"].map(fold, na_action="ignore").map(_SIDES).astype("str")
    if labelled and (odd := rows["side"].notna() & sides.isna()).any():
        message = f"{odd.sum():,} rows have a value in {settings.side!r} that is not left, right, L or R."
        raise InputError(message, rows.loc[odd, ["patient", "side"]])
    rows = rows.assign(side=sides.fillna(rows["side"]))
    if rows["id"].str.fullmatch(r"row \d+").all():
        ids = rows["patient"] + (" " + rows["side"]).fillna("")
        rows["id"] = ids.mask(ids.duplicated(keep=False), ids + " (" + rows["id"] + ")")
    return rows


def _breast(outcome: Outcome, side: object) -> Stored | str:
    if isinstance(outcome, str):
        return outcome
    if READY_MADE in outcome or (not isinstance(side, str) and len(outcome) == 1):
        return next(iter(outcome.values()))
    if side not in _SIDES:
        return "the table does not say whether the row is of the left or the right breast"
    return outcome.get(str(side), "the exam does not show the breast that the table names")


def _write_for_checking(
    rows: pd.DataFrame, name: str, planes: pd.Series, set_aside: pd.DataFrame, classes: tuple[str, ...], folder: Path
) -> None:
    shown = rows.dropna(subset=name)
    labels = shown["label"].map(dict(enumerate(classes))).astype("str")
    captions = shown["id"].str[-24:] + "\n" + labels + (", " + planes[shown.index]).fillna("")
    write_contact_sheet(shown[name], captions, folder)
    write_text(
        folder / "set-aside.txt", "".join(f"{id_}: {reason} ({exam})\n" for id_, exam, reason in set_aside.values)
    )
    logger.info(
        "The contact sheet of %d MIPs, and the list of %d set aside, are in %s", len(shown), len(set_aside), folder
    )
