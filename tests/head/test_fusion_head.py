import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import fusionlens as fl
from fusionlens.attribution import METHODS, integrated_gradients
from fusionlens.errors import InputError
from fusionlens.head import Moments
from tests.heads import Opaque, mlp, normal

INPUTS = {"image": 3, "age": 1, "sex": 2}
Z = normal(120, 6)
Y = (Z[:, 0] + Z[:, 3] > 0).astype(int)


def shares(head, method, z=Z, y=Y):
    return fl.importance(head, z, y, method=method, repeats=3).table["share"].to_numpy()


def with_batch_norm():
    net = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 1))
    net(torch.tensor(Z)).sum().backward()
    net[0].eval()
    return net


@pytest.mark.parametrize("wrap", [lambda net: net, Opaque, lambda net: lambda z: net(z), lambda net: net.forward])
def test_a_head_in_training_mode_is_explained_as_in_evaluation_mode_and_left_alone(wrap):
    net = with_batch_norm()
    state, gradients = copy.deepcopy(net.state_dict()), [p.grad.clone() for p in net.parameters()]
    head, calm = fl.FusionHead(wrap(net), INPUTS, Z), fl.FusionHead(copy.deepcopy(net).eval(), INPUTS, Z)
    for method in ("average", "ig"):
        np.testing.assert_allclose(shares(head, method), shares(calm, method), atol=2e-3)
    assert [part.training for part in net.modules()] == [True, False, True, True, True, True]
    torch.testing.assert_close(net.state_dict(), state)
    torch.testing.assert_close([p.grad for p in net.parameters()], gradients)
    assert not nn.modules.module._global_forward_pre_hooks


def test_modes_come_back_after_an_error():
    class Fragile(Opaque):
        def forward(self, z):
            if len(z) > 100:
                raise MemoryError
            return self.net(z + 0)

    module = Fragile(with_batch_norm())
    with pytest.raises(MemoryError):
        fl.shapley(fl.FusionHead(module, INPUTS, Z), Z)
    assert module.net[1].training and not module.net[0].training


FORMS = {
    "flat": (lambda out: out[:, 0], "logits"),
    "two logits": (lambda out: torch.cat([0.5 * out + 3, 1.5 * out + 3], 1), "logits"),
    "probability": (torch.sigmoid, "probabilities"),
    "two probabilities": (lambda out: torch.cat([(-out).sigmoid(), out.sigmoid()], 1), "probabilities"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_shape_and_kind_of_the_output_do_not_matter(form):
    net, (shape, output) = mlp(6), FORMS[form]
    plain, other = fl.FusionHead(net, INPUTS, Z), fl.FusionHead(lambda z: shape(net(z)), INPUTS, Z, output=output)
    np.testing.assert_allclose(other.logits(Z), plain.logits(Z), atol=1e-4)
    np.testing.assert_allclose(shares(other, "average"), shares(plain, "average"), atol=1e-3)


def test_outputs_are_taken_as_declared():
    def between(z):
        return 1 / (1 + np.exp(-z[:, 0]))

    np.testing.assert_allclose(
        fl.FusionHead(between, INPUTS, Z, output="logits").logits(Z)[:, 0], between(Z), atol=1e-6
    )
    np.testing.assert_allclose(fl.FusionHead(between, INPUTS, Z, output="probabilities").logits(Z), Z[:, :1], atol=1e-6)
    with pytest.raises(ValueError, match="outside 0 to 1"):
        fl.FusionHead(mlp(6), INPUTS, Z, output="probabilities")
    with pytest.raises(ValueError, match="add up to 1"):
        fl.FusionHead(lambda z: mlp(6, 3)(z).sigmoid(), INPUTS, Z, output="probabilities")


@pytest.mark.parametrize("method", METHODS)
def test_saturated_logits_keep_their_order_and_their_shares(method):
    net = nn.Linear(6, 1)
    net.weight.data, net.bias.data = torch.tensor([[0.6, 0, 0, 0.3, 0, 0]]), torch.tensor([40.0])
    result = shares(fl.FusionHead(nn.Sequential(net, nn.Sigmoid()), INPUTS, Z, output="probabilities"), method)
    assert result.sum() == pytest.approx(1) and result[0] > result[1] > 0.1 > result[2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_summed_in_at_least_32_bits(dtype):
    head, full = (fl.FusionHead(net, INPUTS, Z) for net in (mlp(6).to(dtype), mlp(6)))
    result = fl.shapley(head, torch.tensor(Z).to(dtype))
    np.testing.assert_allclose(result.values.sum(axis=1), result.prediction - result.baseline, atol=1e-6)
    np.testing.assert_allclose(result.values, fl.shapley(full, Z).values, atol=0.01)
    np.testing.assert_allclose(shares(head, "gradient"), shares(full, "gradient"), atol=0.01)


def test_an_overflow_raises():
    head = fl.FusionHead(nn.Linear(6, 1).half(), INPUTS, Z)
    with pytest.raises(ValueError, match="NaN or infinite"):
        fl.shapley(head, Z * 1e6)


@pytest.mark.filterwarnings("error")
def test_a_scikit_learn_pipeline_gets_its_frame_and_whole_category_codes():
    frame = pd.DataFrame({"age": Z[:, 0], "site": np.arange(120) % 4, "noise": Z[:, 1]})
    y = (frame["age"] + 2 * (frame["site"] == 1) > 0.5).astype(int)
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")  # refuses a code of 1.5
    model = make_pipeline(encode, LogisticRegression()).fit(frame, y)
    head = fl.FusionHead(
        model.predict_proba, dict.fromkeys(frame, 1), frame, categorical="site", output="probabilities"
    )
    for method in METHODS:
        for by in ("input", "column"):
            result = fl.importance(head, frame[:60], y[:60], method=method, by=by, repeats=2, draws=20).table["share"]
            assert result.idxmin() == "noise", (method, by)
    for explain in (fl.shapley, integrated_gradients):
        result = explain(head, frame[["noise", "site", "age"]][:5])
        np.testing.assert_allclose(
            result.values.sum(axis=1) + result.baseline, model.predict_proba(frame)[:5, 1], 0, 1e-4
        )


def test_a_threshold_stays_fixed_or_is_balanced_even_where_probabilities_saturate():
    logits, y = np.array([[40.0], [41], [43], [44]]), np.array([0, 0, 1, 1])
    assert fl.FusionHead(mlp(6), INPUTS, Z, threshold=0.2).cut_for(logits, y) == pytest.approx(np.log(0.2 / 0.8))
    assert fl.FusionHead(mlp(6), INPUTS, Z, threshold="balanced").cut_for(logits, y) == 42


def test_absent_inputs_take_the_mean_the_commonest_category_or_what_is_given():
    z = np.column_stack([Z[:, :4], np.eye(2)[(np.arange(120) % 3 > 0) * 1]])
    head = fl.FusionHead(mlp(6), INPUTS, z, categorical=["sex"])
    filled = head.rows(z * [1, 1, 1, np.nan, 1, 1], missing=["age", "sex"]).z
    np.testing.assert_allclose(filled[7], [*z[7, :3], z[:, 3].mean(), 0, 1])
    np.testing.assert_allclose(head.logits_without(z, np.array([[0, 1, 1]], bool))[0], head.logits(filled), atol=1e-6)
    assert fl.FusionHead(mlp(6), INPUTS, head.moments, absent=np.arange(6)).rows(z, missing="age").z[0, 3] == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": {"a": 2, "b": 3}}, "widths add up to 5"),
        ({"inputs": {"a": 5.5, "b": 0.5}}, "whole width"),
        ({"inputs": ["a", "b"]}, "must map"),
        ({"module": nn.Linear(7, 1)}, "cannot be evaluated on 6 columns"),
        ({"module": LogisticRegression()}, "predict_proba"),
        ({"module": lambda z: z.sum()}, "returned shape"),
        ({"module": lambda z: np.random.default_rng().random(len(z))}, "different outputs"),
        ({"train": Z * [1, 1, 1, np.nan, 1, 1]}, "'age' holds NaN"),
        ({"train": np.full((3, 6), "F")}, "must be numbers"),
        ({"output": "probability"}, "`output`"),
        ({"threshold": 50}, "`threshold`"),
        ({"categorical": ["gender"]}, "Unknown input 'gender'"),
    ],
)
def test_a_wrong_head_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        fl.FusionHead(**{"module": mlp(6), "inputs": INPUTS, "train": Z} | change)


def test_a_frame_whose_columns_have_moved_and_one_is_renamed_is_not_read_by_position():
    frame = pd.DataFrame(np.asarray(Z), columns=list("abcdef"))
    head = fl.FusionHead(mlp(6), INPUTS, frame)
    assert (head.rows(frame[list("fedcba")]).z == head.rows(frame.set_axis(list("uvwxyz"), axis=1)).z).all()
    with pytest.raises(ValueError, match="no column 'f'"):
        head.rows(frame[list("bacdef")].rename(columns={"f": "g"}))


def test_a_head_with_other_moments_keeps_its_training_rows():
    train = np.arange(12.0).reshape(6, 2)
    head = fl.FusionHead(lambda z: z.sum(1), {"a": 1, "b": 1}, train)
    other = head.with_moments(Moments.of(train + 100, head.layout))
    assert other.train is head.train
    assert other.rows([[1.0, 2.0]], missing=["b"]).z.tolist() == [[1, 106]]
    assert head.rows([[1.0, 2.0]], missing=["b"]).z.tolist() == [[1, 6]]
    with pytest.raises(InputError, match="widths add up to 2"):
        head.with_moments(Moments(np.zeros(3), np.eye(3), np.zeros(3), 6))
