"""A study's audited models in the data folder: those made here, and those fetched from the registry."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fusionlens.by_outcome import named
from fusionlens.storage import records
from fusionlens.storage.atomic import write_text
from fusionlens.storage.versions import Versions
from fusionlens.tracking.entries import Entry

_ONLY_COPY = "only copy"


@dataclass(frozen=True)
class ModelFolders:
    """Beside the audited models lies a mark, a small file of the same name, for each one that was registered."""

    data: Path
    study: str

    @property
    def audits(self) -> Versions:
        return Versions(self.data / "06_models" / self.study / "audited_model")

    @property
    def fetched(self) -> Versions:
        """Each is named by its checksum, and has no reference rows."""
        return Versions(self.data / "06_models" / self.study / "fetched_model")

    def stored(self) -> list[Path]:
        """All of them: the audits, oldest first, and then the fetched ones."""
        return [folder for step in (self.audits, self.fetched) if step.path.is_dir() for folder in step.stored()]

    def places(self, entry: Entry) -> list[Path]:
        """Where the version's audited model may be. Nowhere, if FusionLens did not register it."""
        return [self.audits.path / entry.audit, self.fetched.path / entry.checksum] if entry.checksum else []

    def find(self, entry: Entry) -> Path | None:
        """The version's audited model, if it is here."""
        for folder in self.places(entry):
            if checksum_of(folder) == entry.checksum:
                return folder
        return None

    def model_id(self, folder: Path) -> str:
        """The name that the model's scores carry."""
        return f"{self.study}-{checksum_of(folder)}"

    def mark_registered(self, folder: Path, *, only_copy: bool = False) -> None:
        """With `only_copy`, note too that the registry does not hold the model's files."""
        write_text(self._mark(folder), _ONLY_COPY if only_copy else "")

    def registered(self) -> list[Path]:
        """Those that some registry has held."""
        return [folder for folder in self.stored() if self._mark(folder).exists() or folder.parent == self.fetched.path]

    def only_copies(self) -> list[Path]:
        """The registered ones that could not be fetched again."""
        marked = [folder for folder in self.stored() if self._mark(folder).exists()]
        return [folder for folder in marked if self._mark(folder).read_text() == _ONLY_COPY]

    def _mark(self, folder: Path) -> Path:
        return self.audits.path / "registered" / folder.name


def studies_with_models(data: Path) -> list[str]:
    return sorted(folder.name for folder in data.glob("06_models/*") if folder.is_dir())


def checksum_of(audited: Path) -> str:
    """Tells one model from another. A folder's name does not, as two machines train to different weights."""
    return records.folder_checksum(audited / "model")


def may_be_shared(audited: Path) -> bool:
    """A `model/` of format 1 can give away single patients."""
    return json.loads((audited / "model" / records.RECORD).read_bytes())["format"] > 1


def auroc_of(audited: Path) -> str:
    """The model's AUROC on its test patients, as a tag; of several outcomes, the mean."""
    from fusionlens.auditing.stored import StoredAudit

    audits = named(StoredAudit.load_shared(audited / "model")).values()
    return f"{fmean(audit.model.results.performance.of_kept_model.metrics['auroc'][0] for audit in audits):.3f}"
