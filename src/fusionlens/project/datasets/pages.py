"""Reports and patient-level files in the catalog, with plain copies where people look for them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NewType

from filelock import FileLock

from fusionlens.errors import InputError
from fusionlens.project.datasets.step import StepDataset, why_no_preview
from fusionlens.storage import records
from fusionlens.storage.atomic import atomic_write
from fusionlens.storage.versions import LATEST, LINEAGE

if TYPE_CHECKING:
    from fusionlens.report import Report

JSONPreview = NewType("JSONPreview", str)  # Kedro-Viz tells the kind of a preview by the name of its type

# The study's own report is its newest audit. Until there is one, a report on a part, such as the cohort, stands in.
AUDITS = ("rcc", "retrain", "cad_ffr", "sepsis_ava")
ON_OTHER_PATIENTS = ("score", "evaluate")


@dataclass(frozen=True)
class Pages:
    """The stored files of one run, by name."""

    files: dict[str, Path]

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.files["summary.json"].read_bytes())


class _PagesDataset(StepDataset):
    """Each version's files last. Copies of the newest go to the pipeline's folder, and to the study's."""

    def read(self, folder: Path) -> Pages:
        records.verified(folder)
        return Pages(
            {file.name: file for file in sorted(folder.iterdir()) if file.name not in (LINEAGE, records.RECORD)}
        )

    def finish(self, *, in_use: bool) -> None:
        super().finish(in_use=True)  # a rejected model's report is still its pipeline's newest
        files = self.load().files
        study_folder = self.versions.path.parent
        with FileLock(study_folder / ".lock-copies"):  # so that the files side by side are of one run
            folders = [self.versions.path]
            if in_use and self.speaks_for_study():
                folders.append(study_folder)
            for folder in folders:
                for name, file in files.items():
                    with atomic_write(folder / name) as partial:
                        shutil.copyfile(file, partial)

    def speaks_for_study(self) -> bool:
        """Whether this pipeline's files replace the copies in the study's folder."""
        return True


class ReportDataset(_PagesDataset):
    """Takes an aggregate `Report`."""

    @property
    def label(self) -> str:
        return f"{self.versions.path.name} report"

    def speaks_for_study(self) -> bool:
        pipeline = self.versions.path.name
        if pipeline in AUDITS:
            return True
        if pipeline in ON_OTHER_PATIENTS:
            return False
        study_folder = self.versions.path.parent
        audited = any((study_folder / audit / LATEST).exists() for audit in AUDITS)
        return not (audited and (study_folder / "report.html").exists())

    def preview(self) -> JSONPreview:
        try:
            summary = self.read(self.folder).summary
        except InputError as error:
            summary = {"no preview": why_no_preview(error)}
        return JSONPreview(json.dumps(summary))

    def write(self, value: "Report", folder: Path) -> None:
        from fusionlens.report import Report

        if not isinstance(value, Report):
            raise InputError(
                f"A dataset named {self.versions.path.name}_report takes a FusionLens Report, not a "
                f"{type(value).__name__}. Give it another name, or a catalog entry of its own."
            )
        if value.patient_level:
            raise TypeError("A patient-level page belongs in a `_patients` dataset: reports go to MLflow.")
        value.save(folder / "report.html")
        value.save_summary(folder / "summary.json")
        for name, extract in value.extracts().items():
            extract.save(folder / name)
        records.seal(folder)


class PatientFilesDataset(_PagesDataset):
    """Takes a dictionary from file names to pages (`Report`) and tables (data frames, as .csv or .parquet)."""

    @property
    def label(self) -> str:
        return f"{self.versions.path.name} patient files"

    def write(self, value: dict[str, Any], folder: Path) -> None:
        from fusionlens.report.export import write_csv

        if not isinstance(value, dict):
            raise InputError(
                f"A dataset named {self.versions.path.name}_patients takes a dictionary of files by name, not a "
                f"{type(value).__name__}. Give it another name, or a catalog entry of its own."
            )
        for name, content in value.items():
            if name.endswith(".csv"):
                write_csv(content, folder / name)
            elif name.endswith(".parquet"):
                content.to_parquet(folder / name, index=False)
            else:
                content.save(folder / name)
        records.seal(folder)
