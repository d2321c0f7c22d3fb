import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

import fusionlens as fl
from fusionlens.attribution import METHODS
from tests.heads import mlp, normal, singles

WEIGHTS = np.array([4, 2, 1, 0.0])


def linear(rows=2000, prevalence=0.5, noise=1.0, seed=0):
    z = normal(rows, 4, seed).astype(float)
    signal = z @ WEIGHTS + noise * normal(rows, 1, seed + 1000)[:, 0]
    return fl.FusionHead(lambda x: x @ WEIGHTS / 2, singles(4), z), z, signal > np.quantile(signal, 1 - prevalence)


def shares(*given, **options):
    return fl.importance(*given, **options).table["share"].to_numpy()


@pytest.mark.parametrize("prevalence", [0.5, 0.05])
@pytest.mark.parametrize("noise", [0, 3])
def test_the_default_recovers_graded_weights_and_gives_a_dummy_nothing(prevalence, noise):
    table = fl.importance(*linear(6000, prevalence, noise)).table
    np.testing.assert_allclose(table["share"], WEIGHTS / 7, atol=0.04 if prevalence == 0.5 else 0.08)
    assert list(table) == ["share", "low", "high"] and (table.loc["x3"] == 0).all()


@pytest.mark.parametrize("method", [None, "permutation", "shap", "ig", "gradient", "lime"])
def test_whole_input_methods_ignore_how_wide_or_redundant_an_encoding_is(method):
    head, z, y = linear(400)
    scales = np.array([1, -3, 0.2, 50, 1, 1, 1, 1])
    wide = np.column_stack([z[:, :1] * scales, z[:, 1:]])
    spread = fl.FusionHead(
        lambda x: head.module(np.column_stack([(x[:, :8] / scales).mean(1), x[:, 8:]])), singles(4) | {"x0": 8}, wide
    )
    options = {"method": method, "by": "input"}
    np.testing.assert_allclose(shares(spread, wide, y, **options), shares(head, z, y, **options), atol=0.01)


@pytest.mark.parametrize("combine", [np.mean, np.max, np.median])
def test_exact_copies_share_equally_even_when_one_alone_would_do(combine):
    signal = np.tile([-9.0, 9.0], 100) + normal(1, 200)[0]
    z = np.column_stack([signal, signal, signal, normal(1, 200, 1)[0]])
    result = fl.importance(fl.FusionHead(lambda x: combine(x[:, :3], axis=1), singles(4), z), z, signal > 0)
    np.testing.assert_allclose(result.table["share"], [1 / 3, 1 / 3, 1 / 3, 0], atol=1e-6)


def test_a_model_no_better_than_chance_says_so_and_shows_what_moves_it():
    head, z, _ = linear()
    result = fl.importance(head, z, np.arange(len(z)) % 2)
    assert "no measurable harm" in result.note
    np.testing.assert_allclose(result.table["share"], shares(head, z, method="shap", by="input"))


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_model_relies_on_nothing(method):
    _, z, y = linear(50)
    result = fl.importance(fl.FusionHead(lambda x: np.ones(len(x)), singles(4), z), z, y, method=method, repeats=2)
    assert (result.table == 0).all().all() and "No input" in result.note


@pytest.mark.parametrize("method", ["gradient", "lime"])
@pytest.mark.parametrize("autograd", [True, False])
def test_slopes_of_a_linear_model_are_its_weights(method, autograd):
    z, weights = normal(200, 4) * np.float32([0.1, 1, 0.5, 1]), torch.tensor([0.4, -0.2, 0.1, 0.1])
    module = (lambda x: x.matmul(weights)) if autograd else (lambda x: np.dot(x, weights.numpy()))
    result = shares(fl.FusionHead(module, {"a": 2, "b": 1, "c": 1}, z), z, method=method)
    np.testing.assert_allclose(result, [0.75, 0.125, 0.125], atol=0.005)


def test_gradients_are_those_of_the_probability():
    z = normal(100, 2).astype(float)
    slopes = np.abs(z[:, ::-1] + [1, 0]) * (expit(u := z.prod(1) + z[:, 0]) * expit(-u))[:, None]
    head = fl.FusionHead(lambda x: x.prod(1) + x[:, 0], singles(2), z)
    np.testing.assert_allclose(shares(head, z, method="gradient"), slopes.sum(0) / slopes.sum(), atol=1e-4)


@pytest.mark.parametrize(("metric", "scoring"), [("accuracy", "accuracy"), ("auroc", "roc_auc")])
def test_permutation_matches_scikit_learn(metric, scoring):
    _, z, y = linear(1500)
    model = LogisticRegression().fit(z, y)
    falls = np.abs(permutation_importance(model, z, y, scoring=scoring, n_repeats=20, random_state=0).importances_mean)
    head = fl.FusionHead(model.predict_proba, {"a": 1, "b": 3}, z, output="probabilities")
    assert shares(head, z, y, method="permutation", metric=metric)[0] == pytest.approx(
        falls[0] / falls.sum(), abs=0.015
    )


@pytest.mark.parametrize("by", ["input", "column"])
def test_every_method_takes_several_classes_and_the_average_is_their_mean(by):
    net, z = mlp(5, 3, gain=20), normal(200, 5)
    net[0].weight.data[:, 4] = 0
    head, y = fl.FusionHead(net, {"a": 3, "b": 1, "unused": 1}, z), net(torch.tensor(z)).argmax(1)
    result = {method: shares(head, z, y, method=method, by=by, repeats=3) for method in METHODS}
    assert all(one[0] > one[1] > 0.03 > one[2] for one in result.values())
    published = [result[name] for name in ("gradient", "permutation", "lime", "shap")]
    np.testing.assert_allclose(result["average"], np.mean(published, axis=0))


def test_intervals_cover_the_population_s_shares():
    truth = shares(*linear(40_000, seed=99))[:3]
    tables = [fl.importance(*linear(300, seed=seed), repeats=10).table[:3] for seed in range(60)]
    assert np.mean([(table["low"] <= truth) & (truth <= table["high"]) for table in tables]) >= 0.9
    assert np.mean([table["high"] - table["low"] for table in tables]) < 0.2


@pytest.mark.parametrize("method", [None, "shap"])
def test_copies_of_a_patient_s_row_do_not_narrow_the_interval(method):
    head, z, y = linear(150)
    copies = np.repeat(np.arange(150), 16)

    def width(*rows, **options):
        table = fl.importance(head, *rows, method=method, **options).table
        return (table["high"] - table["low"]).sum()

    assert width(z[copies], y[copies], patients=copies) == pytest.approx(width(z, y), rel=0.2)
    assert width(z[copies], y[copies]) < 0.5 * width(z, y)


def test_a_handful_of_patients_gives_the_widest_interval():
    head, z, _ = linear()
    result = fl.importance(head, z[:1], method="gradient")
    assert "too few" in result.note and (result.table["high"] - result.table["low"] == 1).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda z, y: {"z": z[:1], "y": y[:1], "method": "permutation"}, "at least two rows"),
        (lambda z, y: {"z": z * [1, np.nan, 1, 1]}, "'x1' holds NaN"),
        (lambda z, y: {"z": z[:, :3]}, "widths add up to 4"),
        (lambda z, y: {"y": y[:-1]}, "50 rows, but the labels"),
        (lambda z, y: {"y": y + 1}, "from 0 to 1"),
        (lambda z, y: {"y": y * 0}, "one class"),
        (lambda z, y: {"y": None}, "pass `y`"),
        (lambda z, y: {"method": "magic"}, "Unknown importance method"),
        (lambda z, y: {"metric": "f1"}, "Unknown metric"),
        (lambda z, y: {"method": "lime", "draws": 4}, "at least 10 draws"),
        (lambda z, y: {"repeats": 0}, "`repeats`"),
    ],
)
def test_wrong_rows_and_options_are_refused_with_the_cause(change, cause):
    head, z, y = linear(50)
    with pytest.raises(ValueError, match=cause):
        fl.importance(head, **{"z": z, "y": y} | change(z, y))
