"""What a retraining run asks of the registry: is there anything to do, and then the challenger's place in it."""

from pathlib import Path
from typing import TypedDict

from fusionlens.errors import NothingNew
from fusionlens.storage.versions import lineage
from fusionlens.tracking.registry import EARLIER_AUDIT, PROMOTED, REJECTED, ROLLED_BACK, Registry

POSTPONED = "postponed"  # the champion changed during the run, so the next run judges the challenger again


class Incumbent(TypedDict):
    folder: Path | None  # None if no model is in use
    version: int | None  # None if it is not registered
    alias: int | None  # the version that holds the alias now


class Outcome(TypedDict):
    model: str
    version: int
    decision: str
    against: int | None  # the version of the model that was in use


def stop_if_unchanged(registry: Registry, material: str, gates: str) -> None:
    """The same data and settings are judged once, whatever became of that model. Other gates reopen a rejection."""
    for entry in reversed(registry.entries().values()):
        if entry.material == material and entry.decision and (entry.decision != REJECTED or entry.gates == gates):
            champion = registry.champion()
            if champion and champion.number == entry.number:
                fate = ", the champion"
            else:
                fate = f", which was {'replaced' if entry.decision == PROMOTED else entry.decision}. "
                fate += f"The champion is version {champion.number}" if champion else "There is no champion"
            raise NothingNew(
                f"Nothing new: the data and settings are those of version {entry.number} of {registry.name}{fate}. "
                "Nothing was trained or registered."
            )


def incumbent_of(registry: Registry, challenger: Path) -> Incumbent:
    folder, champion = registry.in_use()
    if champion is None:
        return {"folder": folder, "version": None, "alias": None}
    if folder != challenger or champion.decision:
        return {"folder": folder, "version": champion.number, "alias": champion.number}
    # A run was killed after it moved the alias. Its report is still owed, against the version that was replaced.
    before = registry.entries().get(int(champion.follows or 0))
    if before is None:
        return {"folder": None, "version": None, "alias": champion.number}
    return {"folder": registry.folder(before), "version": before.number, "alias": champion.number}


def enter(registry: Registry, challenger: Path, incumbent: Incumbent, *, passed: bool, **tags: str) -> Outcome:
    """Register the challenger, also a rejected one, and give it the alias if it passed. `settle` completes this."""
    folder, against = incumbent["folder"], incumbent["version"]
    if passed and folder and against is None and lineage(folder)["model"] != lineage(challenger)["model"]:
        against = registry.register(folder, decision=EARLIER_AUDIT)  # so that there is a way back to it
    number = registry.register(challenger, **tags)
    if against and against != number:
        registry.tag(number, follows=str(against))
    decision = REJECTED
    if passed:
        decision = PROMOTED if registry.set_champion(number, in_place_of=incumbent["alias"]) else POSTPONED
    return {"model": registry.name, "version": number, "decision": decision, "against": against}


def settle(registry: Registry, version: int, decision: str) -> None:
    """Record the decision, once the report is out. Until then, the next run would take the challenger up again."""
    if decision != POSTPONED and registry.entries()[version].decision != ROLLED_BACK:
        registry.tag(version, decision=decision)
