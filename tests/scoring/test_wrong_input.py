"""Wrong values, batches and pictures get no confident answer, from the shared model alone. Right ones do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from torch import nn

from benchmarks.wrong_inputs import shared_audit
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import adopt, train
from fusionlens.report import Report
from fusionlens.scoring import Scorer
from fusionlens.scoring.overview import overview_chapter
from fusionlens.scoring.serving import answer
from fusionlens.scoring.shift_chapter import shift_chapter
from fusionlens.scoring.shifts import batch_shifts, row_marks
from fusionlens.storage import records
from fusionlens.study import Study

NUMBERS = {name: {"kind": "number"} for name in ("glucose", "weight", "age", "lactate", "noise", "transplant")}
INPUTS = NUMBERS | {"pressure": {"kind": "number", "columns": ["high", "low"]}, "ward": {"kind": "category"}}
STUDY = Study(name="ward", data={"kind": "table"}, inputs=INPUTS)


def patients(rows, seed, older=0.0):
    """One in 250 is on the isolation ward, and another has had a transplant."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(6, rows))
    ids = [f"{seed}-{row}" for row in range(rows)]
    table = {
        "id": ids,
        "patient": ids,
        "glucose": 120 * np.exp(0.3 * z[0]),
        "weight": 80 + 15 * z[1],
        "age": 60 + older + 10 * z[2],
        "lactate": 1.5 * np.exp(0.7 * z[3]),
        "noise": z[4],
        "transplant": (np.arange(rows) % 250 == 1).astype(float),
        "pressure.high": 130 + 18 * z[5],
        "pressure.low": 80 + 8 * z[5] + rng.normal(0, 6, rows),
        "ward": np.where(np.arange(rows) % 250 == 0, "isolation", rng.choice(["north", "south"], rows)),
        "label": (rng.random(rows) < expit(1.5 * z[0] + z[1] + 0.5 * z[2] + 0.5 * z[3] - 0.5)).astype(int),
    }
    return Cohort(pd.DataFrame(table), STUDY.inputs, ("well", "ill"))


def with_splits(cohort):
    split = np.random.default_rng(0).choice(["train", "validation", "test"], len(cohort), p=[0.7, 0.2, 0.1])
    return replace(cohort, table=cohort.table.assign(split=split))


def changed(cohort, **columns):
    return replace(cohort, table=cohort.table.assign(**columns))


@pytest.fixture(scope="module")
def audited():
    cohort = with_splits(patients(5000, 0))
    model = train(cohort, STUDY)
    return replace(shared_audit(STUDY, cohort, model), reference=model.encode(cohort))


@pytest.fixture(scope="module")
def served(audited, tmp_path_factory):
    records.save(audited.model, folder := tmp_path_factory.mktemp("model"))
    return Scorer(StoredAudit.load_shared(folder))


def shifts_of(scorer, cohort):
    return batch_shifts(scorer.model, scorer.encode(cohort))


def report_of(scorer, cohort):
    chapters = [overview_chapter(scorer.score(cohort), cohort.classes, ()), shift_chapter(shifts_of(scorer, cohort))]
    return Report("", chapters)


@pytest.mark.parametrize(("name", "value"), [("glucose", 6.1), ("glucose", 0), ("age", 300), ("lactate", -1)])
def test_an_impossible_value_in_a_batch_of_one_gets_no_number_and_is_named(served, name, value):
    row = changed(patients(1, 1), **{name: value})
    (line,) = served.score(row).to_dict("records")
    assert (line["out_of_range"], line["out_of_range_inputs"], line["shifted_inputs"]) == (True, name, "")
    assert np.isnan([line["risk"], line["reliability"]]).all()
    assert f"{name} of {value:g}" in line["caution"]
    (warning,) = report_of(served, row).summary["warnings"]
    assert (warning["kind"], warning["about"]) == ("input", name)
    assert f"{value:g}" not in warning["text"]


def test_values_that_are_only_impossible_together_are_named(served):
    (line,) = served.score(changed(patients(1, 1), **{"pressure.high": 80, "pressure.low": 120})).to_dict("records")
    assert (line["out_of_range"], line["out_of_range_inputs"]) == (True, "pressure")


def test_rare_is_not_out_of_range(served):
    for rare in ({}, {"ward": "isolation"}, {"transplant": 1.0}):
        assert served.predict(served.encode(changed(patients(2000, 1), **rare)))[0]["out_of_range"].mean() < 0.01


CHANGES = {
    "pounds": ({"weight": lambda t: 2.2 * t["weight"]}, {"weight": "drift"}),
    "zeros": ({"noise": lambda t: t["noise"].mask(t.index % 5 < 2, 0)}, {"noise": "input"}),
    "swap": ({"age": lambda t: t["weight"], "weight": lambda t: t["age"]}, {"age": "drift", "weight": "drift"}),
    "emptied": ({"lactate": np.nan}, {"lactate": "input"}),
    "half emptied": ({"pressure.low": np.nan}, {"pressure": "input"}),
    "recoded": ({"ward": "N"}, {"ward": "input"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_wholesale_change_is_a_warning_and_is_marked_on_every_row(served, change):
    columns, expected = CHANGES[change]
    new = patients(200, 1)
    new = changed(new, **{name: how(new.table) if callable(how) else how for name, how in columns.items()})
    assert {frozenset(names.split(", ")) for names in served.score(new)["shifted_inputs"]} == {frozenset(expected)}
    findings = shift_chapter(shifts_of(served, new)).findings
    assert {finding.about: finding.warning for finding in findings} == expected


def test_right_batches_of_any_size_are_not_marked_and_only_large_ones_are_cleared(served):
    encoded = served.encode(patients(30_000, 2, older=1.5))
    small = [encoded.take(np.arange(start, start + size)) for size in (1, 4, 12, 60) for start in range(0, 900, 60)]
    shifts = [batch_shifts(served.model, batch) for batch in small]
    assert not any(table["shifted"].any() for table in shifts)
    assert shift_chapter(shifts[30]).findings[0].unsettled
    large = batch_shifts(served.model, encoded)
    assert large["ruled_out"].all()
    assert large.loc["age", "shift_low"] < 0.06 < large.loc["age", "shift_high"]  # Φ(0.15) - Φ(0)
    marks, usual = row_marks(served.model, encoded)
    assert (marks.mean() - usual.loc["share"]).abs().max() < 0.08


def test_many_rows_of_one_patient_are_no_shift_in_a_request(served):
    request = patients(40, 1).table.assign(weight=115.0)
    assert set(answer(served, request)["shifted_inputs"]) == {"weight"}
    assert set(answer(served, request.assign(patient="one"))["shifted_inputs"]) == {""}


def test_a_gap_inside_an_input_is_reported_and_a_small_group_is_not_counted(served):
    new = patients(60, 1)
    new = changed(new, **{"pressure.low": new.table["pressure.low"].mask(new.table.index < 3)})
    assert served.score(new)["gaps"].tolist() == ["pressure.low"] * 3 + [""] * 57
    assert "pressure.low is empty for fewer than 11 patients" in report_of(served, new).html()


def test_the_shifts_of_a_few_patients_do_not_tell_their_values(served):
    young, old = (changed(patients(5, 1), age=age, ward=ward) for age, ward in ((55.0, "north"), (65.0, "south")))
    pd.testing.assert_frame_equal(*(shifts_of(served, few).drop(columns="text") for few in (young, old)))
    assert "north" not in report_of(served, young).html()


def test_a_withheld_share_does_not_overstate_its_shift(served):
    encoded = served.encode(patients(300, 3))
    shifts = pd.concat(batch_shifts(served.model, encoded.take(rows)) for rows in np.arange(300).reshape(10, 30))
    withheld = shifts[shifts["after"].isna()]
    assert len(withheld) > 20
    assert withheld["shift"].abs().max() < 0.3
    assert (withheld["shift_low"] <= withheld["shift"]).all()
    assert (withheld["shift"] <= withheld["shift_high"]).all()


@pytest.mark.parametrize(("name", "value"), [("ward", "hospice"), ("lactate", 900)])
def test_an_odd_row_is_a_finding_and_only_more_than_chance_gives_are_a_warning(served, name, value):
    new = changed(patients(30, 1), ward="north")
    for odd, kinds in ((1, []), (3, ["input"])):
        scores = served.score(changed(new, **{name: new.table[name].mask(new.table.index < odd, value)}))
        findings = overview_chapter(scores, new.classes, ()).findings
        assert {"Problems", "Out of range"} & {finding.topic for finding in findings}
        assert [finding.warning for finding in findings if finding.warning] == kinds
    unread = served.score(new.with_problems(["The film cannot be read.", *[""] * 29]))
    assert "input" in [finding.warning for finding in overview_chapter(unread, new.classes, ()).findings]


def test_a_model_without_norms_says_that_it_cannot_check(audited):
    scorer = Scorer(replace(audited, model=replace(audited.model, norms={})))
    assert "Audit it again" in report_of(scorer, patients(20, 1)).html()


def test_the_served_model_agrees_for_every_pattern_and_names_only_clear_gains(audited, served):
    table = patients(255, 1).table
    for bit, (name, spec) in enumerate(STUDY.inputs.items()):
        table.loc[table.index & (1 << bit) > 0, spec.fields(name)] = np.nan
    new = replace(patients(1, 1), table=table)
    scores = served.score(new)
    pd.testing.assert_frame_equal(scores.drop(columns="model"), Scorer(audited).score(new).drop(columns="model"))
    for name in INPUTS:
        is_named = scores["next_tests"].str.contains(name)
        assert is_named.equals((scores[f"low_gain_{name}"] > 0) & (scores[f"gain_{name}"] >= 0.001))
    assert (scores.filter(regex="^gain_").ge(0.001).to_numpy() & scores.filter(like="low_gain").le(0).to_numpy()).any()


class OwnNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 6, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(7, 1)

    def forward(self, film, age):
        return self.head(torch.cat([self.encoder(film), age.reshape(-1, 1) / 100], 1))


def films(study, rows, seed):
    """A bright column, which widens downwards."""
    rng = np.random.default_rng(seed)
    down, across = np.mgrid[0:1:16j, -1:1:16j]
    place, width, light = rng.normal([[0], [0.5], [170]], [[0.1], [0.05], [15]], (3, rows))[..., None, None]
    pixels = 40 + light * np.exp(-(((across - place) / (width * (0.3 + down))) ** 2)) + rng.normal(0, 4, (rows, 16, 16))
    table = patients(rows, seed).table.assign(film=np.arange(rows))
    return Cohort(table, study.inputs, ("well", "ill"), {"film": pixels.clip(0, 255).astype(np.uint8)[:, None]})


@pytest.mark.filterwarnings("ignore:.*validation")
@pytest.mark.parametrize("encoder", ["frozen", "trained", "own"])
def test_wrong_pictures_are_flagged(encoder, tmp_path):
    inputs = {"film": {"kind": "image", "size": 16, "frozen": encoder == "frozen"}, "age": {"kind": "number"}}
    settings = {"training": {"max_epochs": 1}} if encoder == "trained" else {}
    if encoder == "own":
        torch.manual_seed(0)
        torch.save(OwnNetwork().state_dict(), tmp_path / "own.pt")
        settings = {"model": {"factory": f"{__name__}:OwnNetwork", "weights": tmp_path / "own.pt", "output": "logits"}}
    study = Study(name="films", data={"kind": "table", "split": "split"}, inputs=inputs, **settings)
    cohort = with_splits(films(study, 250, 0))
    records.save(shared_audit(study, cohort, (adopt if study.model else train)(cohort, study)), tmp_path / "audit")
    scorer = Scorer(StoredAudit.load(tmp_path / "audit"))

    new = films(study, 1000, 1)
    pixels = new.pixels["film"]
    pixels[0], pixels[1] = np.rot90(pixels[0], 2, (1, 2)).copy(), 255 - pixels[1]
    pixels[2] = np.random.default_rng(0).integers(255, size=(16, 16))
    pixels[3] //= 4  # which leaves its outline as it is, so that only the encoder and the exposure can tell
    new.table.loc[4, "film"] = -1
    scores = scorer.score(new)
    assert scores["out_of_range_inputs"][:5].tolist() == ["film"] * 4 + [""]
    assert "upside down" in scores["caution"][0]
    assert "inverted" in scores["caution"][1]
    assert scores["out_of_range"][4:].mean() <= 0.02
    assert set(scores["shifted_inputs"]) == {""}
    views = scorer.model.norms["film"].views
    (stage,) = views.keys() - {"outline", "exposure", "encoder: fusion layer"}
    dark = scorer.encode(new.take(np.array([3]))).views["film"]
    assert all(views[view].cloud.log_distances(dark[view]) > views[view].limit for view in (stage, "exposure"))
    assert scorer.score(new.take(np.array([3])))["caution"].tolist() == ["The film image is unlike those in training."]
    assert shifts_of(scorer, replace(new, pixels={"film": pixels // 2}))["shifted"].tolist() == [True, False]
