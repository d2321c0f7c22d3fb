"""Which output is audited, and how it is read."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

import fusionlens as fl
from fusionlens.head.evaluation import DenseEvaluator
from fusionlens.head.outputs import check_labels
from tests.head.splitting.architectures import Model

RANDOM = torch.Generator().manual_seed(0)
SCAN, LABS = torch.randn(200, 4, generator=RANDOM), torch.randn(200, 3, generator=RANDOM)
Y = (SCAN[:, 0] > 0).long()
Pair = namedtuple("Pair", ["first", "second"])


@dataclass
class Result:
    hidden: torch.Tensor
    risk: torch.Tensor


def model_of(ending, outputs=1):
    """A model that returns `ending` of itself and its fusion features."""

    def forward(self, scan, labs):
        return ending(self, torch.cat([scan, labs], 1))

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Model(forward, top=nn.Linear(7, outputs), side=nn.Linear(7, 1), wide=nn.Linear(7, 14))


def split(model, y=Y, **options):
    return fl.split_model(model, loader=[(SCAN, LABS, y)], **options)


def top_of(model):
    return model.top(torch.cat([SCAN, LABS], 1)).detach().numpy()


@pytest.mark.parametrize(
    ("ending", "select"),
    [
        (lambda net, z: (z, net.top(z)), None),
        (lambda net, z: (net.top(z), net.wide(z)), None),
        (lambda net, z: ((out := net.top(z)), out.sigmoid(), out.mean(), out > 0), None),
        (lambda net, z: Result(net.side(z), net.top(z)[:, 0]), None),
        (lambda net, z: (z @ z.T, z[:, :, None] * z[:, None], net.top(z).T), 2),
        (lambda net, z: Pair(net.side(z), net.top(z)), "second"),
        (lambda net, z: Pair(net.side(z), net.top(z)), -1),
        (lambda net, z: {"scan": {"logits": net.side(z)}, "both": {"logits": net.top(z)}}, "both.logits"),
        (lambda net, z: {"scan": {"logits": net.side(z)}, "both": {"logits": net.top(z), "z": z}}, "both"),
        (lambda net, z: {"logits": net.side(z), "main": net.top(z)}, lambda out: out["main"]),
    ],
)
def test_the_plain_or_selected_prediction_is_audited(ending, select):
    model = model_of(ending)
    head, z = split(model, select=select)
    np.testing.assert_allclose(head.logits(z), top_of(model), atol=1e-6)


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        (lambda net, z: (net.side(z), net.top(z)), {}, r"`select`.* 0 of shape \(3, 1\), 1 of shape \(3, 1\)"),
        (lambda net, z: (net.wide(z), net.top(z)), {}, "`select`"),
        (lambda net, z: ((out := net.top(z)), out.abs()), {}, "`select`"),
        (lambda net, z: {"a": {"logits": net.side(z)}, "b": {"logits": net.top(z)}}, {}, "'a.logits' .* 'b.logits'"),
        (lambda net, z: {"scan": {"logits": net.side(z)}, "out": net.top(z)}, {}, "'scan.logits' .* 'out'"),
        (lambda net, z: ((gate := net.side(z).sigmoid()), net.wide(z * gate)), {"output": "probabilities"}, "`select`"),
        (lambda net, z: nn.functional.logsigmoid(net.top(z)), {}, "log-sigmoid"),
        (lambda net, z: {"out": net.top(z)}, {"select": "logit"}, "does not return. It returns: 'out'"),
        (lambda net, z: {"out": net.top(z)}, {"select": lambda out: out["logit"]}, "`select` failed.* 'out'"),
        (lambda net, z: z[:, :, None] * z[:, None], {}, r"has shape \(3, 7, 7\)"),
        (lambda net, z: net.wide(z), {}, "14 outputs .* `target`"),
        (lambda net, z: net.wide(z), {"output": "logits"}, "14 outputs .* `target`"),
        (lambda net, z: net.wide(z).sigmoid(), {"output": "probabilities"}, "`target`"),
        (lambda net, z: net.wide(z), {"target": 14}, "from 0 to 13"),
        (lambda net, z: net.wide(z), {"target": "effusion"}, "from 0 to 13"),
        (lambda net, z: net.wide(z).log_softmax(1), {"target": 1}, "log-softmax"),
        (lambda net, z: net.wide(z)[:, :2], {"y": (SCAN[:, :2] > 0).long()}, "labels have 2 columns"),
        (lambda net, z: net.top(z).sigmoid().squeeze(1), {}, "ends in a sigmoid"),
        (lambda net, z: net.wide(z).sigmoid(), {"target": 3}, "ends in a sigmoid"),
        (lambda net, z: net.wide(z)[:, :2].softmax(1)[:, 1], {}, "ends in a sigmoid or softmax"),
        (lambda net, z: (net.top(z).sigmoid() + net.side(z).sigmoid()) / 2, {}, "ends in a sigmoid"),
        (lambda net, z: (odds := net.wide(z)[:, :2].exp()) / odds.sum(1, keepdim=True), {}, "add up to 1"),
    ],
)
def test_a_reading_that_is_unclear_or_cannot_be_right_is_refused(ending, options, cause):
    with pytest.raises(ValueError, match=cause):
        split(model_of(ending), **options)


def test_outputs_that_merely_lie_between_0_and_1_get_a_warning_unless_they_are_declared(recwarn):
    model = model_of(lambda net, z: net.top(z).tanh().square())
    split(model, output="logits")
    split(model_of(lambda net, z: net.top(z) * net.side(z).sigmoid()))
    assert not recwarn
    with pytest.warns(UserWarning, match="all lie between 0 and 1"):
        split(model)


def test_a_function_that_returns_probabilities_must_say_so():
    z = SCAN.numpy()
    with pytest.raises(ValueError, match="add up to 1"):
        fl.FusionHead(lambda rows: softmax(rows[:, :2], 1), {"scan": 4}, z)
    with pytest.raises(ValueError, match="ends in a sigmoid"):
        fl.FusionHead(nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()), {"scan": 4}, z)


def test_a_target_picks_its_output_and_its_labels_and_keeps_the_fast_path():
    model = model_of(lambda net, z: net.top(z), 14)
    findings = torch.tensor(top_of(model) > 0).float()
    cut = split(model, findings, target=8)
    direct = fl.FusionHead(model.top, {"scan": 4, "labs": 3}, cut.z, target=8)
    for head in (cut.head, direct):
        np.testing.assert_allclose(head.logits(cut.z), top_of(model)[:, [8]], atol=1e-6)
        assert isinstance(head.evaluator(), DenseEvaluator)
    for y in (cut.y, cut.encode([(SCAN, LABS, findings)]).y, direct.rows(cut.z, findings).y):
        np.testing.assert_array_equal(y, findings[:, 8])
    assert fl.Influence(direct, cut.z, cut.y).scores(cut.z[:2]).shape == (2, 200)


def test_binary_labels_for_many_outputs_are_refused_later_too_but_a_lacking_class_is_not():
    z = torch.cat([SCAN, LABS], 1)
    head = fl.FusionHead(model_of(None).wide, {"scan": 4, "labs": 3}, z)
    with pytest.raises(ValueError, match="14 outputs"):
        fl.importance(head, z, Y)
    classes = head.logits(z.numpy())[:, :3].argmax(1)
    three = fl.FusionHead(lambda rows: head.module(rows)[:, :3], {"scan": 4, "labs": 3}, z)
    assert len(three.rows(z[classes < 2], classes[classes < 2])) > 20


def test_two_independent_logits_are_told_from_two_classes():
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(20):
        signal, shared = rng.normal(size=(2, 300))
        y = (2 * signal + rng.logistic(size=300) > 0).astype(int)
        for scale in (0.2, 1, 5):  # a softmax is free to add anything to both its logits
            check_labels(y, np.column_stack([-signal, signal]) + scale * shared[:, None], None)
        check_labels(1 - y, np.column_stack([-signal, signal]), None)  # swapped labels are the report's to find
        try:
            check_labels(y, np.column_stack([signal, shared]), None)
        except ValueError as error:
            refused += "output 0 alone" in str(error)
    assert refused == 20
    with pytest.warns(UserWarning, match="`target`"):
        check_labels(y, np.column_stack([signal, shared]), "logits")
    with pytest.raises(ValueError, match="output 1 alone"):  # a rare finding hardly changes the ranks, but every risk
        check_labels(y, np.column_stack([shared / 2 - 4, 2 * signal]), None)


@pytest.mark.parametrize(
    "fuse",
    [
        lambda first, second: (first[:, 1] + second[:, 1]) / 2,
        lambda first, second: (first + second) / 2,
        lambda first, second: (first[:, 1] * second[:, 1]).sqrt(),
    ],
    ids=["mean", "mean of classes", "geometric mean"],
)
def test_late_fusion_of_probabilities_survives_every_method(fuse):
    def forward(self, scan, labs):
        return fuse((9 * scan[:, :2]).softmax(1), (labs[:, :2] / 4).softmax(1))

    head, z = split(Model(forward), output="probabilities")
    y = (SCAN[:, 1] > SCAN[:, 0]).long()
    for method in ("average", "ig"):
        assert fl.importance(head, z, y, method=method, repeats=2, draws=40).table["share"].idxmax() == "scan"
    stored = fl.FusionHead(
        head.module, dict(zip(head.layout.names, head.layout.widths, strict=True)), head.moments, output="probabilities"
    )
    np.testing.assert_array_equal(stored.logits(z), head.logits(z))
