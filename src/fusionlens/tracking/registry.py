"""A study's versions in the MLflow model registry. The alias `champion` names the one in use, whoever set it."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.storage.atomic import PARTIAL, write_text
from fusionlens.storage.versions import LATEST, LINEAGE, Versions
from fusionlens.tracking.client import connected

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

log = logging.getLogger(__name__)

CHAMPION = "champion"
# A version's `decision`. It is set last, so that a run which is killed before its report is out is made up for.
PROMOTED, REJECTED, ROLLED_BACK, EARLIER_AUDIT = "promoted", "rejected", "rolled back", "earlier audit"
_PREFIX = "fusionlens."
_ARTIFACT = "model"
_REGISTERED = "registered"  # a folder of marks beside the audited models


@dataclass(frozen=True)
class Entry:
    """One registered version. Tags that it lacks are empty."""

    number: int
    source: str
    audit: str = ""  # its folder among the study's audited models
    checksum: str = ""  # of its `model/`
    material: str = ""  # the digest of the data and settings that it was made from
    gates: str = ""  # the digest of the gates that judged it
    follows: str = ""  # the version that was champion when it was judged
    decision: str = ""

    @classmethod
    def of(cls, version: "ModelVersion") -> "Entry":
        tags = {name: version.tags.get(_PREFIX + name, "") for name in list(cls.__dataclass_fields__)[2:]}
        return cls(int(version.version), version.source or "", **tags)


@dataclass(frozen=True)
class Registry:
    data: Path
    study: str
    run: str = ""  # the MLflow run that new versions are stored under

    @property
    def name(self) -> str:
        return f"fusionlens-{self.study}"

    @property
    def audits(self) -> Versions:
        return Versions(self.data / "06_models" / self.study / "audited_model")

    def entries(self) -> dict[int, Entry]:
        """By version, oldest first."""
        with connected(self.data) as client:
            found = list(page := client.search_model_versions(wanted := f'name = "{self.name}"'))
            while page.token:
                found += (page := client.search_model_versions(wanted, page_token=page.token))
        return {entry.number: entry for entry in sorted(map(Entry.of, found), key=lambda entry: entry.number)}

    def aliases(self) -> dict[str, int]:
        from mlflow.exceptions import MlflowException

        with connected(self.data) as client:
            try:
                return {alias: int(number) for alias, number in client.get_registered_model(self.name).aliases.items()}
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return {}

    def champion(self) -> Entry | None:
        with connected(self.data) as client:
            number = self.aliases().get(CHAMPION)
            return Entry.of(client.get_model_version(self.name, str(number))) if number else None

    def in_use(self) -> tuple[Path | None, Entry | None]:
        """The folder of the champion, else that of the last finished audit, and the champion if there is one."""
        champion = self.champion()
        return (self.folder(champion) if champion else self.audits.pointed(LATEST)), champion

    def folder(self, entry: Entry) -> Path:
        """The version's audited model: the one made here, else a copy from the registry, without reference rows."""
        if not entry.checksum:
            raise InputError(
                f"Version {entry.number} of {self.name} in the MLflow registry was not registered by FusionLens. "
                f"Choose another with `fusionlens rollback {self.study} --to VERSION`."
            )
        if _checksum(own := self.audits.path / entry.audit) == entry.checksum:
            return own
        self._copies.build(entry.checksum, lambda folder: self._fetch(entry, folder))
        return self._copies.path / entry.checksum

    def needs(self) -> tuple[list[Path], list[Path]]:
        """The folders of the champion, its forerunner and any other alias; and those of all that were not rejected.

        The second list goes by marks in the data folder, so it holds even if this is not the registry that runs use.
        """
        entries, aliases = self.entries(), self.aliases()
        numbers = [*aliases.values(), *(int(entries[n].follows or 0) for n in aliases.values())]
        wanted = [entries[number] for number in numbers if number in entries and entries[number].checksum]
        rejected = {entry.audit for entry in entries.values() if entry.decision == REJECTED}
        marked = {mark.name for mark in self.audits.path.glob(f"{_REGISTERED}/*")}
        return (
            [path for entry in wanted for path in (self.audits.path / entry.audit, self._copies.path / entry.checksum)],
            [self.audits.path / audit for audit in marked - rejected],
        )

    def register(self, audited: Path, **tags: str) -> int:
        """The version of this audited model, which is added unless it is there. Only its `model/` is sent."""
        from mlflow.exceptions import MlflowException

        from fusionlens.tracking.packaging import package

        checksum = _checksum(audited)
        write_text(self.audits.path / _REGISTERED / audited.name, "")
        for entry in self.entries().values():
            if entry.checksum == checksum:
                self.tag(entry.number, **tags)
                return entry.number
        tags |= {"audit": audited.name, "checksum": checksum}
        with TemporaryDirectory(prefix=PARTIAL, dir=self.data / "mlflow") as scratch:
            package(audited / "model", packed := Path(scratch, _ARTIFACT))
            with connected(self.data) as client:
                client.log_artifacts(self.run, str(packed), place := f"{_ARTIFACT}-{audited.name}")
                try:
                    client.create_registered_model(self.name)
                except MlflowException as error:
                    if error.error_code != "RESOURCE_ALREADY_EXISTS":
                        raise
                source = f"{client.get_run(self.run).info.artifact_uri}/{place}"
                named = {_PREFIX + key: value for key, value in tags.items() if value}
                return int(client.create_model_version(self.name, source, self.run, named).version)

    def tag(self, number: int, **tags: str) -> None:
        with connected(self.data) as client:
            for key, value in tags.items():
                if value:
                    client.set_model_version_tag(self.name, str(number), _PREFIX + key, value)

    def set_champion(self, number: int, *, in_place_of: int | None) -> bool:
        """Move the alias, unless someone has moved it away from `in_place_of` meanwhile."""
        with connected(self.data) as client:
            if unmoved := self.aliases().get(CHAMPION) == in_place_of:
                client.set_registered_model_alias(self.name, CHAMPION, str(number))
            return unmoved

    def roll_back(self, to: int | None = None) -> tuple[int | None, int]:
        """Make `to` the champion, by default the version that the champion replaced. Gives the old and the new one."""
        with connected(self.data):
            entries, champion = self.entries(), self.champion()
            if not entries:
                raise InputError(f"Study {self.study!r} has no registered model. --pipeline=retrain registers one.")
            known = ", ".join(f"{n} ({entry.decision or 'undecided'})" for n, entry in list(entries.items())[-20:])
            if to is None and not (champion and champion.follows):
                cause = (
                    f"Version {champion.number}, the champion, replaced none" if champion else "There is no champion"
                )
                raise InputError(f"{cause}. Name a version with --to: {known}.")
            number = int(champion.follows) if to is None and champion else to
            if number is None or number not in entries:
                raise InputError(f"{self.name} has no version {number}. Name one with --to: {known}.")
            folder, old = self.folder(entries[number]), champion.number if champion else None
            records.verified(folder / "model")  # before the alias moves, so that scoring cannot be left with nothing
            if not self.set_champion(number, in_place_of=old):
                raise InputError("The champion changed a moment ago. Look at the registry, and try again.")
            if old and old != number:
                self.tag(old, decision=ROLLED_BACK)
            self.tag(number, decision=PROMOTED)
            if folder.parent == self.audits.path:  # a reader without the registry must not get the bad model
                self.audits.point(LATEST, folder.name)
        return old, number

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A study's retraining runs take turns, so that none repeats another's work or undoes it with older data."""
        lock = FileLock(self.data / ".runs" / f"retrain-{self.study}.turn")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another retraining run of study %s to end", self.study)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @property
    def _copies(self) -> Versions:
        return Versions(self.audits.path.with_name("fetched_model"))

    def _fetch(self, entry: Entry, folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        log.info("Fetching version %d of %s from the registry", entry.number, self.name)
        with connected(self.data) as client, TemporaryDirectory(dir=folder) as scratch:
            uri = f"{entry.source}/artifacts/model"
            try:
                Path(download_artifacts(uri, dst_path=scratch, tracking_uri=client.tracking_uri)).rename(
                    folder / "model"
                )
            except OSError as error:
                raise InputError(
                    f"The files of version {entry.number} of {self.name} cannot be fetched: {error}"
                ) from error
        if _checksum(folder) != entry.checksum:
            raise InputError(f"The files of version {entry.number} of {self.name} are damaged in the registry.")
        (folder / LINEAGE).write_text(json.dumps({"fetched model": entry.checksum}))
        records.seal(folder, {})


def _checksum(audited: Path) -> str:
    """The record holds the checksums of the other files. A folder's name does not do: machines train differently."""
    record = audited / "model" / records.RECORD
    return sha256(record.read_bytes()).hexdigest()[:16] if record.is_file() else ""
