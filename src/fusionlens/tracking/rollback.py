"""Choosing the champion by hand, and putting it back into a registry that has lost it."""

from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.storage.versions import LATEST
from fusionlens.tracking.champion import unknown_champion
from fusionlens.tracking.client import connected
from fusionlens.tracking.entries import PROMOTED, ROLLED_BACK, Entry
from fusionlens.tracking.registry import Registry

_MOST_LISTED = 20


def restore_champion(registry: Registry) -> None:
    """Make sure that the registry holds the champion, before anything in it is changed.

    A registry that was lost, emptied or restored from an older backup gets the champion again, from the data folder.

    Raises:
        InputError: if the champion is in a registry at another address, or cannot be told.
    """
    current, trusted = registry.standings()
    champion = trusted.champion
    if champion is None or trusted == current:
        return
    folder = registry.folders.find(champion)
    if folder is None:
        raise unknown_champion(registry.folders, current.address)
    if trusted.address != current.address:
        raise InputError(
            f"The champion of study {registry.study!r} is in another MLflow registry ({trusted.address}) than the one "
            f"in use ({current.address}). Set MLFLOW_TRACKING_URI as the retraining runs have it. To move the study to "
            f"this registry, run `fusionlens rollback {registry.study} --model {registry.folders.model_id(folder)}`."
        )
    reason = "Registered again from the data folder, as the registry had lost the champion."
    number = registry.register(
        folder, material=champion.material, gates=champion.gates, reason=reason, decision=PROMOTED
    )
    registry.set_champion(number, in_place_of=current.champion.number if current.champion else None)


def roll_back(registry: Registry, to: int | None = None) -> tuple[int | None, int]:
    """Make version `to` the champion, by default the one that the champion replaced. Gives the old and the new one."""
    with connected(registry.data):
        restore_champion(registry)
        entries = registry.entries()
        if not entries:
            raise InputError(f"Study {registry.study!r} has no registered model. --pipeline=retrain registers one.")
        if to is None:
            to = _forerunner(registry.champion(), entries)
        if to not in entries:
            raise InputError(f"{registry.name} has no version {to}. Name one with --to: {_listed(entries)}.")
        return _put_to_use(registry, to, registry.folder(entries[to]))


def roll_back_to_model(registry: Registry, model_id: str) -> tuple[int | None, int]:
    """Make a model of the data folder the champion of the registry in use, whatever that knows of the study."""
    stored = [folder for folder in registry.folders.stored() if registry.folders.model_id(folder) == model_id]
    if not stored:
        raise InputError(
            f"The data folder holds no model {model_id!r} of study {registry.study!r}. "
            "A model's id is in the `model` column of its scores."
        )
    records.verified(stored[0] / "model")
    with connected(registry.data):
        return _put_to_use(registry, registry.register(stored[0]), stored[0])


def _forerunner(champion: Entry | None, entries: dict[int, Entry]) -> int:
    if champion and champion.follows:
        return int(champion.follows)
    cause = f"Version {champion.number}, the champion, replaced none" if champion else "There is no champion"
    raise InputError(f"{cause}. Name a model's id with --model, or a version with --to: {_listed(entries)}.")


def _listed(entries: dict[int, Entry]) -> str:
    newest = list(entries.values())[-_MOST_LISTED:]
    return ", ".join(f"{entry.number} ({entry.decision or 'undecided'})" for entry in newest)


def _put_to_use(registry: Registry, number: int, folder: Path) -> tuple[int | None, int]:
    records.verified(folder / "model")  # before the alias moves, so that scoring cannot be left with nothing
    champion = registry.champion()
    old = champion.number if champion else None
    if not registry.set_champion(number, in_place_of=old):
        raise InputError("The champion changed a moment ago. Look at the registry, and try again.")
    if old and old != number:
        registry.tag(old, reason=f"Replaced by hand with version {number}.", decision=ROLLED_BACK)
    registry.tag(number, reason="Chosen by hand, with `fusionlens rollback`.", decision=PROMOTED)
    if folder.parent == registry.audits.path:  # a reader without the registry must not get the bad model
        registry.audits.point(LATEST, folder.name)
    return old, number
