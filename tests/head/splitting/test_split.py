import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fusionlens as fl
from fusionlens.head.evaluation import DenseEvaluator
from tests.head.splitting.faults import MODEL_FAULTS, ieee_precision

RANDOM = torch.Generator().manual_seed(0)
IMAGE, LABS = torch.randn(90, 1, 8, 8, generator=RANDOM), torch.randn(90, 3, generator=RANDOM)
SITE, Y = torch.randint(4, (90,), generator=RANDOM), (LABS[:, 0] > 0).long()
LOADER = DataLoader(TensorDataset(IMAGE, LABS, SITE, Y), batch_size=89)  # the last batch has one row


class Net(nn.Module):
    def __init__(self, rest=lambda net, z, labs: net.top(z)):
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5))
        self.embedding, self.rest = nn.Embedding(4, 2), rest
        self.top = nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 1))
        self.attention = nn.TransformerEncoderLayer(2, 1, 4, batch_first=True)

    def forward(self, image, labs, site):
        return self.rest(self, torch.cat([self.cnn(image), labs, self.embedding(site)], dim=1), labs)


def expected(net):
    return copy.deepcopy(net).eval()(IMAGE, LABS, SITE).detach().reshape(90, 1)


@pytest.mark.parametrize("at", [None, "top", "top.0", {"site": "embedding", "image": "cnn", "labs": None}], ids=str)
def test_head_and_features_reproduce_an_untouched_model(at):
    net = Net()
    state, random = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    head, z = split = fl.split_model(net, at=at, loader=LOADER)
    assert dict(zip(head.layout.names, head.layout.widths, strict=True)) == {"image": 5, "labs": 3, "site": 2}
    assert head.layout.categorical == ("site",) and isinstance(head.evaluator(), DenseEvaluator)
    np.testing.assert_allclose(head.logits(z), expected(net), atol=1e-5)
    np.testing.assert_array_equal(split.y, Y)
    torch.testing.assert_close(net.state_dict(), state)
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in net.modules())
    assert torch.equal(random, torch.get_rng_state())


def attend(net, z, labs):
    tokens = torch.cat([labs.new_zeros((len(z), 1, 2)), z.view(z.size(0), 5, 2)], 1)
    mixed = net.attention(tokens)[:, 1:].reshape(z.shape[0], -1)
    mixed[:, 0] = labs[:, 1]
    return {"hidden": mixed, "logits": (net.top(mixed) * z[:, :1].sigmoid()).squeeze()}


def test_any_code_after_the_cut_is_replayed_without_the_encoders():
    net = Net(attend)
    head, z = fl.split_model(net, loader=DataLoader(LOADER.dataset, batch_size=30))
    wanted = net.eval()(IMAGE, LABS, SITE)["logits"].detach()
    net.cnn.register_forward_hook(lambda *_: pytest.fail("the encoder ran"))
    np.testing.assert_allclose(head.logits(z)[:, 0], wanted, atol=1e-5)
    np.testing.assert_allclose(copy.deepcopy(head).logits(z[:1])[:, 0], wanted[:1], atol=1e-5)
    assert fl.importance(head, z, method="gradient").table["share"].gt(0).all()


def test_a_shared_encoder_is_cut_at_each_of_its_calls():
    class Twin(Net):
        def forward(self, views):
            return self.top(torch.cat([self.cnn(view) for view in views], 1))

    net = Twin().eval()
    head, z = fl.split_model(net, at={"left": "cnn", "right": net.cnn}, loader=[((IMAGE, -IMAGE), Y)])
    assert head.layout.names == ("left", "right")
    np.testing.assert_allclose(z[:, 5:], net.cnn(-IMAGE).detach(), atol=1e-6)


def test_series_of_any_length_and_an_auxiliary_output():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.top = nn.GRU(8, 2, batch_first=True), nn.Bilinear(2, 3, 1)

        def forward(self, series, labs):
            return self.top(self.gru(series)[1][-1], labs), (series.sum(2) * labs[:, :1])

    net = Recurrent()
    head, z = fl.split_model(net, loader=[(IMAGE[:, 0, :steps], LABS) for steps in (3, 8)])
    assert head.layout.widths == (2, 3)
    np.testing.assert_allclose(head.logits(z)[90:], net(IMAGE[:, 0], LABS)[0].detach(), atol=1e-5)


def test_integer_codes_at_the_cut_are_never_cast_or_nudged():
    class Late(nn.Module):
        def __init__(self):
            super().__init__()
            self.slopes = nn.Embedding(2, 3)

        def forward(self, labs, sex):
            assert sex.dtype == torch.long
            return (self.slopes(sex) * labs).sum(1)

    net, sex = nn.Sequential(), (SITE > 0).long()
    net.late = Late()
    net.forward = lambda labs, sex: net.late(labs, sex)
    head, z = fl.split_model(net, at="late", loader=[(LABS, sex, Y)])
    assert head.moments.baseline[3] == 1 and head.moments.spread[3] == 0
    assert (fl.shapley(head, z).values["sex"][sex.numpy() == 1].abs() < 1e-7).all()


@pytest.mark.parametrize(
    ("batch", "unpack"),
    [
        ({"site": SITE, "image": IMAGE, "labs": LABS, "label": Y, "patient": SITE, "path": ["a"] * 90}, None),
        (({"site": SITE, "image": IMAGE, "labs": LABS}, Y, SITE), None),
        (((IMAGE, LABS, SITE), Y, SITE), None),
        ((Y, SITE, LABS, IMAGE), lambda batch: (batch[:0:-1], batch[0], batch[1])),
    ],
)
def test_usual_kinds_of_batch(batch, unpack):
    net = Net()
    split = fl.split_model(net, loader=[batch], unpack=unpack)
    sample = split.encode([batch])
    np.testing.assert_allclose(split.head.logits(sample.z), expected(net), atol=1e-5)
    np.testing.assert_array_equal([sample.y, sample.patients], [Y, SITE])


def test_labels_are_never_passed_to_an_optional_parameter():
    class Optional(Net):
        def forward(self, image, labs=None, mask=None):
            assert mask is None
            return self.top(torch.cat([self.cnn(image), labs, labs[:, :2]], 1))

    split = fl.split_model(Optional(), loader=[(IMAGE, LABS, Y, ["id"] * 90)])
    assert split.head.layout.names == ("image", "labs") and split.y.tolist() == Y.tolist()
    with pytest.raises(ValueError, match="an input or the labels"):
        fl.split_model(Optional(), loader=[(IMAGE, LABS, Y, SITE)])
    with pytest.raises(ValueError, match="cannot be run on the loader's first batch"):
        fl.split_model(Net(), loader=[(LABS, IMAGE, SITE, Y)])


@pytest.mark.parametrize(
    "batch",
    [
        (IMAGE, LABS[:, :2], SITE, Y),
        (IMAGE, LABS, SITE.float(), Y),
        (IMAGE.double(), LABS, SITE),
        (IMAGE, LABS, SITE + 9),
    ],
    ids=["width", "float codes", "double", "unknown code"],
)
def test_a_batch_that_does_not_suit_the_model_is_refused(batch):
    with pytest.raises(ValueError, match="cannot be run on the loader's first batch"):
        fl.split_model(Net(), loader=[batch])


@pytest.mark.parametrize("error", [*MODEL_FAULTS, ZeroDivisionError(), FileNotFoundError("weights.pt")], ids=repr)
def test_faults_are_raised_as_they_are(error):
    def fail(net, z, labs):
        raise error

    with pytest.raises(type(error)) as raised:
        fl.split_model(Net(fail), loader=LOADER)
    assert raised.value is error


def test_the_newer_precision_setting_of_pytorch_changes_nothing():
    net = Net()
    with ieee_precision():
        head, z = fl.split_model(net, loader=LOADER)
        np.testing.assert_allclose(head.logits(z), expected(net), atol=1e-5)


def test_patients_cannot_be_matched_to_a_shuffling_loader():
    with pytest.raises(ValueError, match="shuffles"):
        fl.split_model(Net(), loader=LOADER).encode(DataLoader(LOADER.dataset, shuffle=True), patients=SITE)


@pytest.mark.parametrize(
    ("rest", "at", "cause"),
    [
        (lambda net, z, labs: net.top(z) + labs[:, :1], "top", "'labs' reaches the output without passing the cut"),
        (lambda net, z, labs: net.top(z), {"image": "cnn", "labs": None}, "'site' reaches the output"),
        (lambda net, z, labs: net.top(z), "cnn", "reaches the output"),
        (lambda net, z, labs: net.top(z), "top.4", "mixed already"),
        (lambda net, z, labs: net.top(z), "fusion", "no submodule 'fusion'. It has: cnn"),
        (lambda net, z, labs: net.top(z), "attention", "do not pass through"),
        (lambda net, z, labs: net.top(z), {"picture": None}, "none of the model's arguments"),
        (lambda net, z, labs: net.top(z) + torch.randn(len(z), 1), None, "do not reproduce"),
        (lambda net, z, labs: net.top(z) - net.top(z).max() + net.top(z).cumsum(0), None, "do not reproduce"),
        (lambda net, z, labs: out if (out := net.top(z)).max() < 99 else -out, "top", "reads a tensor's values"),
    ],
)
def test_a_cut_that_cannot_reproduce_the_model_is_refused(rest, at, cause):
    net = Net(rest)
    with pytest.raises(ValueError, match=cause):
        fl.split_model(net, at=at, loader=LOADER)
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in net.modules())
