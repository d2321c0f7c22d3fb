"""Reports and patient-level files in the catalog, with plain copies where people look for them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from kedro_datasets._typing import JSONPreview

from fusionlens.datasets.step import StepDataset
from fusionlens.storage import records
from fusionlens.storage.atomic import atomic_write
from fusionlens.storage.versions import LINEAGE

if TYPE_CHECKING:
    from fusionlens.report import Report


@dataclass(frozen=True)
class Pages:
    files: dict[str, Path]

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.files["summary.json"].read_bytes())


class _PagesDataset(StepDataset):
    """Copies go to the pipeline's folder and, for the newest results, to the study's."""

    def read(self, folder: Path) -> Pages:
        records.verified(folder)
        return Pages(
            {file.name: file for file in sorted(folder.iterdir()) if file.name not in (LINEAGE, records.RECORD)}
        )

    def finish(self, *, newest: bool) -> None:
        super().finish(newest=True)
        own = self.versions.path
        with FileLock(own.parent / ".lock-copies"):  # so that the files side by side are of one run
            for name, file in self.load().files.items():
                for folder in (own, own.parent) if newest else (own,):
                    with atomic_write(folder / name) as partial:
                        shutil.copyfile(file, partial)


class ReportDataset(_PagesDataset):
    """Takes an aggregate `Report`."""

    @property
    def label(self) -> str:
        return f"{self.versions.path.name} report"

    def preview(self) -> JSONPreview:
        return JSONPreview(json.dumps(self.load().summary))

    def write(self, value: "Report", folder: Path) -> None:
        if value.patient_level:
            raise TypeError("A patient-level page belongs in a `_patients` dataset: reports go to MLflow.")
        value.save(folder / "report.html")
        value.save_summary(folder / "summary.json")
        records.seal(folder)


class PatientFilesDataset(_PagesDataset):
    """Takes a dictionary from file names to pages (`Report`) and tables (data frames, as .csv or .parquet)."""

    @property
    def label(self) -> str:
        return f"{self.versions.path.name} patient files"

    def write(self, value: dict[str, Any], folder: Path) -> None:
        from fusionlens.report.export import write_csv

        for name, content in value.items():
            if name.endswith(".csv"):
                write_csv(content, folder / name)
            elif name.endswith(".parquet"):
                content.to_parquet(folder / name, index=False)
            else:
                content.save(folder / name)
        records.seal(folder)
