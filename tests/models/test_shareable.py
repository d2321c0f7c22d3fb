"""Plant a few patients whom some column singles out, and try to get them back from a stored model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from fusionlens.cohort import SourceRows, assemble
from fusionlens.head import Moments
from fusionlens.models import FrozenFeatures, adopt
from fusionlens.models.training import untrained
from fusionlens.study import Study

ROWS = 400
LABS = [f"lab{number}" for number in range(12)]


def ordinary():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 12)), columns=LABS)
    table["lab1"] += table["lab0"]
    ids = [f"p{number}" for number in range(ROWS)]
    return table.assign(id=ids, patient=ids, label=rng.integers(2, size=ROWS))


def cohort_and_study(table, inputs, **settings):
    inputs = {name: {"kind": "number"} for name in LABS} | inputs
    study = Study(name="t", data={"kind": "table", "split": "split"}, inputs=inputs, **settings)
    return assemble(SourceRows(table, study.inputs, ("a", "b")), None, pd.Series("train", table["id"])), study


def stored_and_exact(table, inputs):
    cohort, study = cohort_and_study(table, inputs)
    model = untrained(cohort, study, FrozenFeatures())
    model = model.trained(model.build(), pd.DataFrame())
    encoded = model.encode(cohort)
    return model, encoded, model.audited_head(encoded).moments, Moments.of(encoded.z, model.layout)


def best_recovery(moments, z, planted):
    """How well the planted rows' mean labs correlate with the covariances of the direction that best marks them."""
    marks = np.isin(np.arange(len(z)), planted).astype(float)
    others = z[:, len(LABS) :] - z[:, len(LABS) :].mean(0)
    direction = np.linalg.lstsq(others.astype(float), marks - marks.mean(), rcond=1e-4)[0]
    guess = direction @ moments.covariance[len(LABS) :, : len(LABS)] * (moments.count - 1)
    return np.corrcoef(guess, z[planted, : len(LABS)].mean(0))[0, 1] if np.abs(guess).max() > 1e-3 else 0


def marked(planted, usual, unusual):
    return pd.Series(usual, range(ROWS)).mask(np.isin(np.arange(ROWS), planted), unusual)


COIN = np.random.default_rng(1).integers(2, size=ROWS).astype(float)
WEIGHT = np.random.default_rng(2).normal(80, 10, ROWS)
HEIGHT = np.random.default_rng(3).normal(170, 9, ROWS)
NUMBER = {"kind": "number"}
PLANTS = {
    "a 0/1 number": lambda rows: ({"x": marked(rows, 0.0, 1.0)}, {"x": NUMBER}),
    "a ranked 0/1 number": lambda rows: ({"x": marked(rows, 0.0, 1.0)}, {"x": NUMBER | {"scaling": "rank"}}),
    "a mark of absence": lambda rows: ({"x": marked(rows, WEIGHT, np.nan)}, {"x": NUMBER | {"mark_absent": True}}),
    "a ranked mark": lambda rows: (
        {"x": marked(rows, WEIGHT, np.nan)},
        {"x": NUMBER | {"mark_absent": True, "scaling": "rank"}},
    ),
    "a rare test": lambda rows: ({"x": marked(rows, np.nan, 7.0)}, {"x": NUMBER | {"mark_absent": True}}),
    "a code for unknown": lambda rows: ({"x": marked(rows, WEIGHT, 99999.0)}, {"x": NUMBER}),
    "two flags that differ": lambda rows: (
        {"x": marked(rows, COIN, 1.0), "y": marked(rows, COIN, 0.0)},
        {"x": NUMBER, "y": NUMBER},
    ),
    "two weights that differ": lambda rows: (
        {"x": WEIGHT, "y": marked(rows, WEIGHT, pd.Series(WEIGHT + 5))},
        {"x": NUMBER, "y": NUMBER},
    ),
    "a gap in a difference": lambda rows: (
        {"x": WEIGHT, "y": HEIGHT, "z": marked(rows, WEIGHT - HEIGHT, np.nan)},
        {"x": NUMBER, "y": NUMBER, "z": NUMBER},
    ),
    "a slip in a difference": lambda rows: (
        {"x": WEIGHT, "y": HEIGHT, "z": marked(rows, WEIGHT - HEIGHT, pd.Series(WEIGHT - HEIGHT + 5))},
        {"x": NUMBER, "y": NUMBER, "z": NUMBER},
    ),
    "a category and a flag": lambda rows: (
        {"x": marked(rows, COIN, 1.0).map({0: "F", 1: "M"}), "y": marked(rows, COIN, 0.0)},
        {"x": {"kind": "category"}, "y": NUMBER},
    ),
}


@pytest.mark.parametrize("planted", [[5], list(range(5, 15))], ids=["one patient", "ten patients"])
@pytest.mark.parametrize("plant", PLANTS)
def test_planted_patients_come_out_of_exact_moments_but_not_of_stored_ones(plant, planted):
    columns, inputs = PLANTS[plant](planted)
    _, encoded, stored, exact = stored_and_exact(ordinary().assign(**columns), inputs)
    assert best_recovery(exact, encoded.z, planted) > (0.95 if "gap" not in plant or len(planted) == 1 else 0)
    assert abs(best_recovery(stored, encoded.z, planted)) < 0.6


@pytest.mark.parametrize("plant", list(PLANTS)[:5])
def test_nothing_stored_depends_on_the_planted_patients_other_values(plant):
    def stored(shift):
        columns, inputs = PLANTS[plant]([5, 6])
        table = ordinary().assign(**columns)
        table.loc[[5, 6], LABS] += shift
        model, _, moments, _ = stored_and_exact(table, inputs)
        return model.preprocessing, moments.mean.tolist(), moments.covariance.tolist(), moments.count

    assert stored(0) == stored(1)
    assert stored(0)[-1] == ROWS


@pytest.mark.parametrize(
    ("usual", "unusual", "settings"),
    [
        (0.0, 1.0, NUMBER),
        ("north", "south", {"kind": "category"}),
        (WEIGHT, np.nan, NUMBER | {"mark_absent": True}),
        (WEIGHT, np.nan, NUMBER | {"mark_absent": True, "scaling": "rank"}),
    ],
    ids=["flag", "category", "gaps", "ranked gaps"],
)
def test_the_size_of_a_large_group_is_not_exact_either(usual, unusual, settings):
    """A report's count over all splits, less an exact count of training rows, could leave a small group."""

    def counts(size):
        model, _, moments, _ = stored_and_exact(
            ordinary().assign(x=marked(range(size), usual, unusual)), {"x": settings}
        )
        fitted = model.preprocessing["x"]
        shares = [moments.mean[-1], moments.covariance[-1, -1], getattr(fitted, "absent", 0)]
        return [*shares, fitted.mean[0] if usual is not WEIGHT and settings is NUMBER else 0]

    assert counts(28) == pytest.approx(counts(32), abs=1e-6)
    assert counts(28) != pytest.approx(counts(52), abs=1e-6)


def test_the_variance_does_not_count_gaps():
    def variance(gaps):
        table = ordinary().assign(**{"x.a": marked(range(gaps), WEIGHT, np.nan), "x.b": HEIGHT})
        return stored_and_exact(table, {"x": NUMBER | {"columns": ["a", "b"]}})[2].covariance[12, 12]

    variances = [variance(gaps) for gaps in (2, 3, 27, 28, 29, 30)]
    assert variances[0] == pytest.approx(variances[1], abs=1e-4)
    assert len({round(value, 6) for value in variances[2:]}) <= 2


def test_where_most_patients_have_some_rare_gap_no_correlation_is_kept():
    extra = {
        f"x{number}": marked(range(8 * number, 8 * number + 8), np.roll(WEIGHT, number), np.nan) for number in range(30)
    }
    _, _, stored, _ = stored_and_exact(ordinary().assign(**extra), dict.fromkeys(extra, NUMBER))
    assert np.count_nonzero(stored.covariance) == len(stored.mean)


def test_a_rare_flag_still_reaches_the_model():
    _, encoded, _, _ = stored_and_exact(ordinary().assign(x=marked([5], 0.0, 1.0)), {"x": NUMBER})
    assert encoded.z[4:7, -1].tolist() == [0, 1, 0]


def test_a_category_is_named_from_eleven_patients_whatever_their_rows():
    wards = marked(range(11), "north", "eleven").mask(np.arange(ROWS) >= 380, "ten")
    table = ordinary().assign(ward=wards)
    table.loc[390:, "patient"] = table["patient"][380:390].to_numpy()
    model, encoded, _, _ = stored_and_exact(table, {"ward": {"kind": "category"}})
    assert model.preprocessing["ward"].names == ("eleven", "north")
    assert encoded.missing[:, -1].tolist() == (wards == "ten").tolist()


def test_moments_stay_exact_where_nobody_is_singled_out():
    _, _, stored, exact = stored_and_exact(ordinary().assign(x=np.exp(WEIGHT / 30).round(1)), {"x": NUMBER})
    np.testing.assert_array_equal(stored.covariance, exact.covariance)
    np.testing.assert_array_equal(stored.mean, exact.mean)


class LabsAndWard(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ward, self.top = torch.nn.Embedding(3, 4), torch.nn.Linear(17, 1)

    def forward(self, labs, flag, ward):
        return self.top(torch.cat([labs, flag, self.ward(ward)], 1))


def test_a_model_of_your_own_keeps_its_rare_columns_but_not_their_patients(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.own_models.LabsAndWard", LabsAndWard, raising=False)
    torch.save(LabsAndWard().state_dict(), tmp_path / "net.pt")
    own = {
        "factory": "tests.own_models:LabsAndWard",
        "weights": tmp_path / "net.pt",
        "forward": {"labs": LABS, "flag": "flag", "ward": "ward"},
        "preprocessing": {"ward": {"levels": ["north", "south", "isolation"], "encoding": "code"}},
    }
    table = ordinary().assign(
        flag=marked([9], 0.0, 1.0), ward=marked([5], np.where(COIN, "north", "south"), "isolation")
    )
    cohort, study = cohort_and_study(table, {"flag": NUMBER, "ward": {"kind": "category"}}, model=own)
    model = adopt(cohort, study)
    encoded = model.encode(cohort)
    stored, exact = model.audited_head(encoded).moments, Moments.of(encoded.z, model.layout)
    for planted in ([5], [9]):
        assert best_recovery(exact, encoded.z, planted) > 0.95
        assert abs(best_recovery(stored, encoded.z, planted)) < 0.6
    assert (stored.mean[12], model.absent[12], model.preprocessing["flag"].fill) == (0, 0, (0,))
    common = replace(cohort, table=cohort.table.assign(ward=cohort.table["ward"].mask(table.index == 5)))
    np.testing.assert_allclose(stored.mean[13:], model.encode(common).z[:, 13:].mean(0), atol=0.1)


class MixesLabs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.panel, self.top = torch.nn.Linear(3, 4), torch.nn.Linear(16, 1)

    def forward(self, labs, panel):
        return self.top(torch.cat([labs, self.panel(panel)], 1))


def test_a_flag_that_your_own_encoder_mixes_with_other_numbers_gives_nobody_away(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.own_models.MixesLabs", MixesLabs, raising=False)
    torch.save(MixesLabs().state_dict(), tmp_path / "net.pt")
    own = {"factory": "tests.own_models:MixesLabs", "weights": tmp_path / "net.pt"}
    own["forward"] = {"labs": LABS, "panel": "panel"}
    panel = {"panel.a": WEIGHT / 10, "panel.b": HEIGHT / 10, "panel.flag": marked([9], 0.0, 1.0)}
    inputs = {"panel": NUMBER | {"columns": ["a", "b", "flag"]}}
    cohort, study = cohort_and_study(ordinary().assign(**panel), inputs, model=own)
    model = adopt(cohort, study)
    encoded = model.encode(cohort)
    assert best_recovery(Moments.of(encoded.z, model.layout), encoded.z, [9]) > 0.95
    assert abs(best_recovery(model.audited_head(encoded).moments, encoded.z, [9])) < 0.6
