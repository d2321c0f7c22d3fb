"""Choose one radiograph for each study, and count what every rule removes."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import SourceRows
from fusionlens.errors import InputError
from fusionlens.sources.flow import Flow
from fusionlens.sources.labels import Label
from fusionlens.sources.marker import is_stand_in
from fusionlens.sources.mimic_cxr.demographics import CATEGORIES, OLDEST, RULES, demographics
from fusionlens.sources.mimic_cxr.download import PREFIX, Download, MimicSettings, locate
from fusionlens.sources.mimic_cxr.radiographs import downloaded, image_paths, read_images, read_labels, read_splits
from fusionlens.sources.mimic_tables import connect
from fusionlens.sources.table import TableSettings, read_study_table
from fusionlens.study import Study
from fusionlens.study.loading import source_settings

_KINDS = {"xray": "image", "age": "number", "view": "category", **dict.fromkeys(CATEGORIES, "category")}


def files(study: Study) -> Iterable[Path]:
    settings = source_settings(MimicSettings, study)
    download = locate(study.source, settings, labelled=False)
    with connect() as connection:  # far quicker than a walk of the whole tree
        paths = image_paths(read_images(connection, download, settings).dropna(subset="preference"), download)
    beside = [file for file in download.metadata.parent.iterdir() if file.name.lower().startswith(PREFIX)]
    demographic = filter(None, (download.patients, download.admissions, download.ed_stays))
    return [*sorted(beside), *demographic, *map(Path, paths[downloaded(paths)])]


def index(study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None) -> SourceRows:
    """A `frame` has a column for each input, with the radiograph's path, and a `label` of 0 or 1."""
    settings = source_settings(MimicSettings, study)
    columns = _columns(study)
    finding = settings.finding.strip().lower()
    classes = (f"no {finding}", finding)
    if frame is not None:
        return read_study_table(study, TableSettings(label=Label(names=classes)), labelled=labelled, frame=frame)
    download = locate(study.source, settings, labelled=labelled)
    with connect() as connection:
        flow = Flow("Images in MIMIC-CXR-JPG", read_images(connection, download, settings))
        if labelled:
            notes = _choose_labelled(flow, read_labels(connection, download, settings), download, settings)
        else:
            notes = _choose_new(flow, download, settings)
        rows = flow.rows
        if labelled and settings.official_split:
            rows = rows.assign(split=rows["id"].map(read_splits(connection, download)))
        rows = rows.join(demographics(connection, download, rows, nearest=settings.nearest_admission))
    if labelled and not rows["known"].any():
        raise InputError(f"No patient of {download.metadata} is in {download.patients}: the join is empty.")
    if labelled and settings.nearest_admission and rows["matched"].eq(RULES[3]).all():
        raise InputError(f"No patient of {download.metadata} is in {download.admissions}: the join is empty.")
    kept = [
        column for column in ("id", "label", "split", "problem", "matched") if column in rows and column not in columns
    ]
    table = rows[kept].assign(
        patient=rows["subject_id"].astype("str"), **{name: rows[column] for name, column in columns.items()}
    )
    return SourceRows(
        table.reset_index(drop=True),
        study.inputs,
        classes,
        tuple(flow.steps),
        (*notes, *_notes(rows)),
        simulated=any(is_stand_in(file) for file in (download.metadata, download.patients) if file),
    )


def _columns(study: Study) -> dict[str, str]:
    """Which of this source's columns each input and subgroup is."""
    columns = {name: name for name in study.subgroups}
    for name, spec in study.inputs.items():
        columns[name] = "xray" if spec.kind == _KINDS["xray"] else spec.column_names(name)[0]
    for name, column in columns.items():
        if column not in _KINDS or (name in study.inputs and study.inputs[name].kind != _KINDS[column]):
            offered = ", ".join(f"{column} ({kind})" for column, kind in _KINDS.items())
            raise InputError(f"MIMIC-CXR with MIMIC-IV does not give {name!r} as the study has it. It gives {offered}.")
    return columns


def _choose_labelled(flow: Flow, labels: pd.Series, download: Download, settings: MimicSettings) -> list[str]:
    flow.keep(flow.rows["preference"].notna(), f"View other than {' or '.join(settings.views)}")
    flow.keep(flow.rows["study_id"].isin(labels.index), "Study without labels")
    flow.rows = flow.rows.assign(label=flow.rows["study_id"].map(labels))
    if settings.unmentioned == "exclude":
        flow.keep(flow.rows["label"].notna(), "Finding not mentioned in the report")
    if settings.uncertain == "exclude":
        flow.keep(flow.rows["label"] != -1, "Finding uncertain")
    label = flow.rows["label"].fillna(0).replace(-1, int(settings.uncertain == "positive")).astype(int)
    flow.rows = flow.rows.assign(label=label, xray=image_paths(flow.rows, download))
    there = downloaded(flow.rows["xray"])
    if not there.any():
        raise InputError(
            f"None of the {len(there):,} images that the study needs is in {download.metadata.parent / 'files'}, "
            "as files/p10/p<subject_id>/s<study_id>/<dicom_id>.jpg."
        )
    flow.keep(there, "Image not downloaded")
    _keep_one_a_study(flow, ["preference"])
    return [
        f"{there.sum():,} of the {len(there):,} images that the study could use are downloaded ({there.mean():.1%})."
    ]


def _choose_new(flow: Flow, download: Download, settings: MimicSettings) -> list[str]:
    """Every study is scored, also one without a usable image."""
    paths = image_paths(flow.rows, download).where(flow.rows["preference"].notna())
    flow.rows = flow.rows.assign(xray=paths, lacking=~downloaded(paths.fillna("")), problem="")
    flow.rows.loc[paths.isna(), "problem"] = f"The study has no {' or '.join(settings.views)} view."
    _keep_one_a_study(flow, ["lacking", "preference"])
    return []


def _keep_one_a_study(flow: Flow, order: list[str]) -> None:
    further = flow.rows.sort_values(order, kind="stable")["study_id"].duplicated()
    flow.keep(~further.reindex(flow.rows.index), "Further image of the same study")


def _notes(rows: pd.DataFrame) -> list[str]:
    patients = rows["subject_id"]
    by_rule = [rows["matched"].eq(rule) for rule in RULES]
    hidden = privacy.hidden_groups([privacy.group_size(members, patients) for members in by_rule])
    counts = ["some" if withheld else f"{members.sum():,}" for members, withheld in zip(by_rule, hidden, strict=True)]
    admitted, emergency, nearest, never = counts
    in_emergency = f"{emergency} within an emergency stay, " if by_rule[1].any() else ""
    notes = [
        f"Of the studies, {admitted} lie within an admission, {in_emergency}{nearest} take their demographics from the "
        f"nearest admission, and {never} have no admission and so lack insurance, marital status and ethnicity."
    ]
    unknown = ~rows["known"]
    if unknown.any():
        count = f"{unknown.sum():,}" if privacy.may_count(unknown, patients) else "Some"
        notes.append(f"{count} studies are of patients who are not in MIMIC-IV, and also lack an age.")
    if privacy.group_size(rows["age"] == OLDEST, patients) >= privacy.SMALLEST_GROUP:
        notes.append(f"MIMIC-IV hides ages over 89, so ages stop at {OLDEST}.")
    return notes
