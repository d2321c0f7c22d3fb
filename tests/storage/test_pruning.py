import json
import os
from types import SimpleNamespace

import pytest

from fusionlens.storage import records
from fusionlens.storage.versions import LATEST, LINEAGE, Versions
from fusionlens.tracking.entries import Entry
from fusionlens.tracking.registry import Registry
from tests.tracking.servers import command


@pytest.fixture
def stored(kedro, tmp_path):
    """Six audited models, numbered from the oldest, each made from a cohort of its own. The last is the latest."""
    registry = Registry(tmp_path / "data", "clinic")
    cohorts = Versions(registry.data / "03_primary/clinic/cohort")
    for number in range(1, 7):
        made_from = {}
        for step, version in ((cohorts, f"c{number:015}"), (registry.audits, f"a{number:015}")):
            made_from[step.path.name] = version
            (step.path / version).mkdir(parents=True)
            (step.path / version / LINEAGE).write_text(json.dumps(made_from))
            os.utime(step.path / version, (number, number))
            step.point(LATEST, version)

    def left():
        return [[int(folder.name[1:]) for folder in step.stored()] for step in (cohorts, registry.audits)]

    return SimpleNamespace(registry=registry, cohorts=cohorts, left=left)


def prune(*options):
    return command("prune", *options)


def mark(registry, *numbers):
    (registry.audits.path / "registered").mkdir()
    for number in numbers:
        (registry.audits.path / "registered" / f"a{number:015}").touch()


def test_the_newest_versions_stay_and_so_do_files_that_are_not_versions(stored):
    others = ["01_raw/clinic/scans/0123456789abcdef/scan.png", "03_primary/clinic/cohort/work/cache"]
    others += ["03_primary/clinic/cohort/.scratch-1/last.ckpt"]
    debris = ["03_primary/clinic/cohort/.partial-1/half", "03_primary/clinic/cohort/.run-killed"]
    for name in others + debris:
        (stored.registry.data / name).parent.mkdir(parents=True, exist_ok=True)
        (stored.registry.data / name).touch()
    assert "Would remove 9" in prune("--dry-run")
    assert stored.left() == [[1, 2, 3, 4, 5, 6]] * 2
    prune()
    assert stored.left() == [[5, 6]] * 2
    assert [name for name in others + debris if (stored.registry.data / name).exists()] == others
    prune("--keep=0")
    assert stored.left() == [[6]] * 2


def test_the_champion_and_its_forerunner_keep_all_and_earlier_champions_their_audits(stored, monkeypatch):
    fates = {1: ("", "promoted"), 2: ("1", "promoted"), 3: ("2", "rejected"), 4: ("2", "promoted")}
    entries = {
        number: Entry(number, "", f"a{number:015}", "sum", follows=follows, decision=decision, model_id="id")
        for number, (follows, decision) in fates.items()
    }
    monkeypatch.setattr(Registry, "entries", lambda _: entries)
    monkeypatch.setattr(Registry, "aliases", lambda _: {"champion": 4})
    monkeypatch.setattr(Registry, "champion", lambda _: entries[4])
    mark(stored.registry, *entries)
    prune("--keep=0")
    assert stored.left() == [[2, 4, 6], [1, 2, 4, 6]]


def test_a_shell_that_points_at_another_registry_cannot_prune_a_champion(stored):
    mark(stored.registry, 2)
    prune("--keep=0")
    assert stored.left()[1] == [2, 6]


def test_scores_and_the_models_that_made_them_stay_unless_asked(stored):
    scores = Versions(stored.registry.data / "07_model_output/clinic/score")
    for number in (1, 2, 3):
        audited = stored.registry.audits.path / f"a{number:015}"
        (audited / "model").mkdir()
        records.seal(audited / "model", number)
        os.utime(audited, (number, number))
        folder = scores.path / f"5{number:015}"
        folder.mkdir(parents=True)
        (folder / LINEAGE).write_text("{}")
        table = f"id,model\n7,{stored.registry.folders.model_id(audited)}\n" if number > 1 else "id\n7\n"
        (folder / "scores.csv").write_text(table, encoding="utf-8-sig")
        scores.point(LATEST, folder.name)
    prune("--keep=0")
    assert (len(scores.stored()), stored.left()) == (3, [[6], [2, 3, 6]])
    prune("--keep=0", "--scores")
    assert (len(scores.stored()), stored.left()) == (1, [[6], [3, 6]])
