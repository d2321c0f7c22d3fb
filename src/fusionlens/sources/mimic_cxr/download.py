"""The source's settings, and where its tables lie in the folders as downloaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fusionlens.errors import InputError
from fusionlens.section import Section
from fusionlens.sources.labels import Values
from fusionlens.sources.mimic_tables import find_mimic_table, find_tables, header, require_table

PREFIX = "mimic-cxr-2.0.0-"  # release 2.1.0 keeps it
METADATA = PREFIX + "metadata"


class MimicSettings(Section):
    """The keys under `data` of a study on MIMIC-CXR."""

    cxr: Path | None = None  # the two downloads, where `source` does not hold both
    mimic_iv: Path | None = None
    finding: str = "Cardiomegaly"
    labeller: Literal["chexpert", "negbio"] = "chexpert"
    views: Annotated[Values, Field(min_length=1)] = ("PA",)  # in order of preference
    uncertain: Literal["exclude", "positive", "negative"] = "exclude"
    unmentioned: Literal["exclude", "negative"] = "exclude"
    nearest_admission: bool = True  # for a study that lies in no admission
    official_split: bool = False


@dataclass(frozen=True)
class Download:
    """The files of the tables. Those of MIMIC-IV are None where they were not downloaded."""

    metadata: Path
    patients: Path | None
    admissions: Path | None
    ed_stays: Path | None

    def beside_metadata(self, name: str) -> Path:
        return require_table(self.metadata.parent, PREFIX + name)


def locate(source: Path | None, settings: MimicSettings, *, labelled: bool) -> Download:
    """Find the tables. New patients (not `labelled`) may come without MIMIC-IV."""
    for key, folder in (("source", source), ("data.cxr", settings.cxr), ("data.mimic_iv", settings.mimic_iv)):
        if folder is not None and not folder.is_dir():
            raise InputError(f"`{key}` must be a folder, and {folder} is not one.")
    metadata = require_table(_cxr_folder(source, settings.cxr), METADATA).absolute()
    root = settings.mimic_iv or source or metadata.parent
    of_any_release = find_tables(root, "patients")
    patients = [file for file in of_any_release if "dob" not in header(file)]
    if of_any_release and not patients:
        raise InputError(f"{root} holds MIMIC-III, whose patients cannot be linked to MIMIC-CXR. MIMIC-IV is needed.")
    if len(patients) > 1:
        raise InputError(f"{root} holds more than one MIMIC-IV `patients` table. Name one release in `data.mimic_iv`.")
    if not patients:
        if labelled:
            raise InputError(f"MIMIC-IV is needed, and {root} has no patients.csv(.gz). Name it in `data.mimic_iv`.")
        return Download(metadata, None, None, None)
    ed_stays = find_mimic_table(root, "edstays") or (find_mimic_table(source, "edstays") if source else None)
    return Download(metadata, patients[0], require_table(patients[0].parent, "admissions"), ed_stays)


def _cxr_folder(source: Path | None, named: Path | None) -> Path:
    """`source` is also how new patients arrive, and the study's own radiographs must never be read in their place."""
    if source is None:
        if named is None:
            raise InputError("Add `source=<folder>` to --params: the folder that holds MIMIC-CXR-JPG and MIMIC-IV.")
        return named
    if named is None:
        return source
    holds_only_mimic_iv = not find_tables(source, METADATA) and find_tables(source, "patients")
    return named if holds_only_mimic_iv or named.resolve().is_relative_to(source.resolve()) else source
