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
    assert best_recovery(exact, encoded.z, planted) > 0.95
    assert abs(best_recovery(stored, encoded.z, planted)) < 0.6


@pytest.mark.parametrize("plant", list(PLANTS)[:5])
def test_nothing_stored_depends_on_whether_two_patients_or_seven_are_planted(plant):
    def stored(planted):
        columns, inputs = PLANTS[plant](planted)
        model, _, moments, _ = stored_and_exact(ordinary().assign(**columns), inputs)
        return model.preprocessing["x"], moments.mean[12:], moments.covariance[12:, 12:]

    (few, few_mean, few_covariance), (more, more_mean, more_covariance) = stored([5, 6]), stored(range(5, 12))
    if "mark" in plant:  # the statistics of the weights that are there differ a little, but the mark's may not
        assert (few_mean[-1], few_covariance[-1, -1]) == (more_mean[-1], more_covariance[-1, -1])
        assert getattr(few, "absent", None) == getattr(more, "absent", None)
    else:
        assert few == more
        np.testing.assert_array_equal(few_mean, more_mean)
        np.testing.assert_array_equal(few_covariance, more_covariance)


def test_the_variance_does_not_count_a_few_gaps():
    _, _, stored, exact = stored_and_exact(ordinary().assign(x=marked([1, 2, 3], WEIGHT, np.nan)), {"x": NUMBER})
    assert exact.covariance[-1, -1] * (ROWS - 1) == pytest.approx(ROWS - 3)
    assert stored.covariance[-1, -1] * (ROWS - 1) == pytest.approx(ROWS)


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
    np.testing.assert_allclose(stored.mean[13:], model.encode(common).z[:, 13:].mean(0), atol=1e-5)
