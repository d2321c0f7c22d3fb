"""What a retraining run asks of the registry: is there anything to do, and then the challenger's place in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from fusionlens.errors import NothingNew
from fusionlens.storage.versions import lineage
from fusionlens.tracking.entries import EARLIER_AUDIT, PROMOTED, REJECTED, ROLLED_BACK, Entry
from fusionlens.tracking.registry import Registry
from fusionlens.tracking.rollback import restore_champion

POSTPONED = "postponed"  # the champion changed during the run, so the next run judges the challenger again
_LONGEST_REASON = 2000  # MLflow limits the length of a tag


class Incumbent(TypedDict):
    """The model that a challenger is compared with."""

    folder: Path | None  # None if no model is in use
    version: int | None  # None if it is not registered
    alias: int | None  # the version that holds the alias now


class Outcome(TypedDict):
    """What became of a challenger."""

    model: str  # the registered model's name
    version: int
    decision: str
    against: int | None  # the version of the model that was in use


def stop_if_unchanged(registry: Registry, material: str, gates: str) -> None:
    """The same data and settings are judged once, whatever became of that model. Other gates reopen a rejection.

    Raises:
        NothingNew: if a version with these digests of its material and gates has been decided on.
        InputError: if the registry in use is not the champion's.
    """
    restore_champion(registry)
    for entry in reversed(registry.entries().values()):
        reopened = entry.decision == REJECTED and entry.gates != gates
        if entry.material == material and entry.decision and not reopened:
            raise NothingNew(
                f"Nothing new: the data and settings are those of version {entry.number} of {registry.name}, "
                f"{_fate(entry, registry.champion())}. Nothing was trained or registered."
            )


def incumbent_of(registry: Registry, challenger: Path) -> Incumbent:
    """The model in use, which the audited model in the folder `challenger` has to match."""
    restore_champion(registry)
    folder, champion = registry.in_use()
    if champion is None:
        return {"folder": folder, "version": None, "alias": None}
    if folder != challenger or champion.decision:
        return {"folder": folder, "version": champion.number, "alias": champion.number}
    # A run was killed after it moved the alias. Its report is still owed, against the version that was replaced.
    forerunner = registry.entries().get(int(champion.follows or 0))
    if forerunner is None:
        return {"folder": None, "version": None, "alias": champion.number}
    return {"folder": registry.folder(forerunner), "version": forerunner.number, "alias": champion.number}


def enter(registry: Registry, challenger: Path, incumbent: Incumbent, *, passed: bool, **tags: str) -> Outcome:
    """Register the challenger, also a rejected one, and give it the alias if it passed. `settle` completes this."""
    folder = incumbent["folder"]
    against = incumbent["version"]
    if passed and folder and against is None and lineage(folder)["model"] != lineage(challenger)["model"]:
        reason = "It was in use before the first champion, and is registered so that a rollback can return to it."
        against = registry.register(folder, reason=reason, decision=EARLIER_AUDIT)
    number = registry.register(challenger, **tags)
    if against and against != number:
        registry.tag(number, follows=str(against))
    if not passed:
        decision = REJECTED
    elif registry.set_champion(number, in_place_of=incumbent["alias"]):
        decision = PROMOTED
    else:
        decision = POSTPONED
    return {"model": registry.name, "version": number, "decision": decision, "against": against}


def settle(registry: Registry, version: int, decision: str, reasons: Sequence[str] = ()) -> None:
    """Record the decision, once the report is out. Until then, the next run would take the challenger up again.

    `reasons` has a sentence for each gate that the version failed.
    """
    entry = registry.entries()[version]
    if entry.decision == ROLLED_BACK:
        return
    if decision == POSTPONED:
        registry.tag(version, reason="It passed, but the champion changed meanwhile. The next run compares again.")
    elif decision == PROMOTED:
        against = f", against version {entry.follows}" if entry.follows else ""
        registry.tag(version, reason=f"It passed every gate{against}.", decision=decision)
    else:
        registry.tag(version, reason=" ".join(reasons)[:_LONGEST_REASON], decision=decision)


def _fate(entry: Entry, champion: Entry | None) -> str:
    if champion and champion.number == entry.number:
        return "the champion"
    decision = "replaced" if entry.decision == PROMOTED else entry.decision
    present = f"The champion is version {champion.number}" if champion else "There is no champion"
    return f"which was {decision}. {present}"
