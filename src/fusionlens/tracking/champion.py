"""The data folder's own note of the champion, so that a lost or mistaken registry cannot put another model to use."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.storage.atomic import write_text
from fusionlens.storage.versions import LATEST, lineage
from fusionlens.tracking.entries import PROMOTED, Entry
from fusionlens.tracking.model_folders import ModelFolders, checksum_of

_MOST_LISTED = 10


@dataclass(frozen=True)
class Standing:
    """Who a study's champion is, and which registry says so."""

    address: str  # of the registry
    created: int | None  # when the study's model was registered there, which tells registries apart at any address
    champion: Entry | None


def trusted_standing(folders: ModelFolders, current: Standing, entries: Mapping[int, Entry]) -> Standing:
    """What the registry says, which is then noted; or the note, if that registry does not know of the champion.

    Args:
        folders: the study's models in the data folder.
        current: what the registry in use says now.
        entries: that registry's versions of the study.

    Raises:
        InputError: if neither the registry nor the data folder can tell which model is the champion.
    """
    noted = _read_note(folders) or _infer_standing(folders, current, entries)
    if noted and not _replaces(current, noted, entries):
        return noted
    if current != noted and (current.champion or folders.audits.path.is_dir()):
        write_note(folders, current)
    return current


def write_note(folders: ModelFolders, standing: Standing) -> None:
    if standing.champion is None or standing.champion.checksum:  # FusionLens can use no other version
        write_text(_note_file(folders), json.dumps(asdict(standing), indent=1))


def noted_champion(folders: ModelFolders) -> Entry | None:
    noted = _read_note(folders)
    return noted.champion if noted else None


def unknown_champion(folders: ModelFolders, address: str) -> InputError:
    """The refusal for a study that has had a champion, when it cannot be told which or its files are not here."""
    last_audit = folders.audits.pointed(LATEST)
    choices = folders.registered()[-_MOST_LISTED:]
    if last_audit and last_audit.is_dir() and last_audit not in choices:
        choices.append(last_audit)
    decisions = _reported_decisions(folders)
    lines = [
        f"Study {folders.study!r} has registered models, but the MLflow registry in use ({address}) does not know its "
        "champion. Set MLFLOW_TRACKING_URI as the retraining runs have it, or restore mlflow/mlflow.db."
    ]
    if choices:
        lines.append(f"Or name the champion with `fusionlens rollback {folders.study} --model ID`:")
    for folder in choices:
        made = datetime.fromtimestamp(folder.stat().st_mtime)
        fate = decisions.get(folder.name, "the last finished audit" if folder == last_audit else "registered")
        lines.append(f"  {folders.model_id(folder)}  {made:%Y-%m-%d %H:%M}  {fate}")
    return InputError("\n".join(lines))


def _replaces(current: Standing, noted: Standing, entries: Mapping[int, Entry]) -> bool:
    if noted.champion is None:
        return True
    same_registry = current.created is not None and current.created == noted.created
    if same_registry:
        # The alias was moved or taken away on purpose, unless the champion's version is gone, as from an older backup.
        return any(entry.checksum == noted.champion.checksum for entry in entries.values())
    return current.champion is not None and current.address == noted.address


def _note_file(folders: ModelFolders) -> Path:
    return folders.audits.path / "champion.json"


def _read_note(folders: ModelFolders) -> Standing | None:
    """None if there is none. A damaged one counts as none, which `_infer_standing` makes safe."""
    try:
        note = json.loads(_note_file(folders).read_bytes())
        return Standing(note["address"], note["created"], Entry(**note["champion"]) if note["champion"] else None)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _infer_standing(folders: ModelFolders, current: Standing, entries: Mapping[int, Entry]) -> Standing | None:
    """For a data folder with no note, as the first release wrote them. None if the registry is to be believed."""
    registered = folders.registered()
    known_checksums = {entry.checksum for entry in entries.values()}
    unknown = [folder for folder in registered if checksum_of(folder) not in known_checksums]
    if not unknown:
        return None
    decisions = _reported_decisions(folders)
    promoted = [folder for folder in registered if decisions.get(folder.name) == PROMOTED]
    if current.champion and not (promoted and promoted[-1] in unknown):
        return None
    if len(registered) == 1 and promoted and not current.champion:  # no rollback can have led elsewhere
        champion = Entry(1, "", promoted[0].name, checksum_of(promoted[0]), decision=PROMOTED)
        return Standing(current.address, None, champion)
    raise unknown_champion(folders, current.address)


def _reported_decisions(folders: ModelFolders) -> dict[str, str]:
    """By the name of the audited model, the decision in its newest change report."""
    summaries = (folders.data / "08_reporting" / folders.study / "retrain").glob("[0-9a-f]*/summary.json")
    decisions = {}
    for summary in sorted(summaries, key=lambda file: file.stat().st_mtime_ns):
        audit = lineage(summary.parent).get("audited model", "")
        decisions[audit] = json.loads(summary.read_bytes())["retraining"]["decision"]
    return decisions
