"""Which of a study's audited models `prune` must leave."""

from pathlib import Path

from fusionlens.tracking.champion import noted_champion
from fusionlens.tracking.entries import REJECTED, WITHHELD
from fusionlens.tracking.registry import Registry


def protected_models(registry: Registry) -> list[Path]:
    """Those that stay with all that they were made from: each version with an alias, and the one that it replaced."""
    entries = registry.entries()
    aliased = [entries[number] for number in registry.aliases().values() if number in entries]
    forerunners = [entries[int(entry.follows)] for entry in aliased if int(entry.follows or 0) in entries]
    wanted = [*aliased, *forerunners]
    if champion := noted_champion(registry.folders):
        wanted.append(champion)
    return [folder for entry in wanted for folder in registry.folders.places(entry)]


def spared_models(registry: Registry) -> list[Path]:
    """Those that stay alone: every registered one, unless this registry can give it back and has no more use for it.

    This goes by the marks in the data folder, so it holds even if the registry in use is not the champion's.
    """
    folders = registry.folders
    replaceable = set()
    for entry in registry.entries().values():
        if entry.files == WITHHELD:
            continue
        replaceable.add(folders.fetched.path / entry.checksum)
        if entry.decision == REJECTED:
            replaceable.add(folders.audits.path / entry.audit)
    return [folder for folder in folders.registered() if folder not in replaceable] + folders.only_copies()
