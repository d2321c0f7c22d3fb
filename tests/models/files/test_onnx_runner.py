"""ONNX files, as the usual exporters write them, give what ONNX Runtime or the exported network gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

from fusionlens.errors import InputError
from fusionlens.heat_maps.cohort_means import cohort_means
from fusionlens.models import adopt, model_files
from fusionlens.study.loading import amended
from tests.cohorts import toy
from tests.models.files.clinic import INPUTS, NUMBERS, TABLE, X, audited, fitted, pipeline, probabilities

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")

FILLED = X.fillna({"ward": "north"})
PREPROCESSING = {"scan": {"mean": 0.4, "std": 0.2}, "age": {"mean": 50, "std": 10}, "sex": {"levels": ["M", "F"]}}
FORWARD = {"tabular": ["sex", "age"]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(model, folder, **options):
    example = FILLED[:1].astype(dict.fromkeys(NUMBERS, np.float32))
    onnx.save(pytest.importorskip("skl2onnx").to_onnx(model, example, **options), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classifier", [LogisticRegression(), MLPClassifier(4, max_iter=20, random_state=0)])
def test_a_pipeline_with_text_inputs_and_text_classes(classifier, zipmap, tmp_path):
    model = fitted(pipeline(classifier), FILLED, "outcome")
    file = converted(model, tmp_path, options={"zipmap": zipmap})
    given = audited(file, label={"column": "outcome", "positive": "died"})
    np.testing.assert_allclose(given, model.predict_proba(X)[:, 0], atol=1e-6)


def test_a_raw_score_is_the_log_odds(tmp_path):
    model = fitted(pipeline(LogisticRegression()), FILLED)
    file = converted(model, tmp_path, options={"zipmap": False, "raw_scores": True})
    np.testing.assert_allclose(audited(file), model.predict_proba(X)[:, 1], atol=1e-6)


def test_a_forest_of_three_classes_and_its_categories(tmp_path):
    model = fitted(pipeline(RandomForestClassifier(5, max_depth=3, random_state=0)), FILLED, "grade")
    label = {"column": "grade", "classes": ["mild", "moderate", "grave"]}
    file = converted(model, tmp_path)
    np.testing.assert_allclose(audited(file, label=label), model.predict_proba(X)[:, [1, 2, 0]], atol=1e-6)
    with pytest.raises(InputError, match="which the model does not know"):
        audited(file, TABLE.assign(sex=TABLE["sex"] + "x"), label=label)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_get_nan(library, tmp_path):
    tools = pytest.importorskip("onnxmltools")
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = X[NUMBERS].to_numpy(np.float32)
    if library == "xgboost":
        model, convert = pytest.importorskip(library).XGBClassifier(n_estimators=5, n_jobs=1), tools.convert_xgboost
    else:
        model, convert = pytest.importorskip(library).LGBMClassifier(n_estimators=5, verbose=-1), tools.convert_lightgbm
    file = tmp_path / "model.onnx"
    onnx.save(convert(fitted(model, x), initial_types=[("input", FloatTensorType([None, 2]))]), file)
    inputs = {name: INPUTS[name] for name in ("lactate", "age")}
    with pytest.raises(InputError, match="2 columns without names"):
        audited(file, inputs=inputs)
    given = audited(file, inputs=inputs, columns=["age", "lactate"])
    np.testing.assert_allclose(given, model.predict_proba(x)[:, 1], atol=1e-6)


class Late(nn.Module):
    width = 3

    def __init__(self, outputs=1):
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.clinical, self.top = nn.Linear(3, 4), nn.Linear(7, outputs)

    def forward(self, image, tabular):
        rows = tabular.shape[0]  # so that each branch needs the shape of the other
        clinical = self.clinical(tabular).relu().view(image.shape[0], -1)
        return self.top(torch.cat([self.cnn(image).view(rows, -1), clinical], 1))


class Film(nn.Module):
    width = 40 * 16 * 16

    def __init__(self):
        super().__init__()
        self.stem, self.film, self.top = nn.Conv2d(1, 40, 3, padding=1), nn.Linear(3, 40), nn.Linear(40, 2)

    def forward(self, image, tabular):
        return self.top((self.stem(image) * self.film(tabular)[:, :, None, None]).relu().mean((2, 3))).softmax(1)


class Attention(nn.Module):
    width = 16 * 4

    def __init__(self):
        super().__init__()
        self.patches, self.query = nn.Conv2d(1, 4, 4, 4), nn.Linear(3, 4)
        self.attention, self.top = nn.MultiheadAttention(4, 2), nn.Linear(4, 1)

    def forward(self, image, tabular):
        tokens = self.patches(image).flatten(2).permute(2, 0, 1)
        return self.top(self.attention(self.query(tabular)[None], tokens, tokens)[0][0])


class Findings(Late):
    def forward(self, image, tabular):
        return self.cnn(image).flatten(1), super().forward(image, tabular).sigmoid()


def tensors(cohort):
    female = torch.tensor(cohort.table["sex"] == "F")
    age = (torch.tensor(cohort.table["age"].to_numpy()).float() - 50) / 10
    return (torch.tensor(cohort.pixels["scan"]) / 255 - 0.4) / 0.2, torch.column_stack([~female, female, age])


def exported(net, folder, batch=None, **settings):
    """A study of the network as an ONNX file, whose batch size is fixed if `batch` is given."""
    names = ["image", "tabular"]
    example = tuple(tensor[: batch or 2] for tensor in tensors(toy(10)[0]))
    axes = None if batch else {name: {0: "rows"} for name in names}
    torch.onnx.export(net.eval(), example, folder / "net.onnx", input_names=names, dynamic_axes=axes, dynamo=False)
    model = {"file": folder / "net.onnx", "preprocessing": PREPROCESSING, "forward": FORWARD} | settings
    return amended(toy(10)[1], {"data": {"split": "split"}, "model": model})


@pytest.mark.parametrize("batch", [None, 1, 4])
@pytest.mark.parametrize("kind", [Late, Film, Attention])
def test_an_image_is_encoded_once_and_the_output_is_the_network_s(kind, batch, tmp_path):
    net, cohort = kind(), toy(61)[0]
    model = adopt(cohort, exported(net, tmp_path, batch))
    out = net(*tensors(cohort)).detach()
    np.testing.assert_allclose(
        probabilities(model, cohort), out[:, 1] if kind is Film else out[:, 0].sigmoid(), atol=1e-6
    )
    if batch != 1:  # where any tensor is one row's, the cut may be later
        assert model.feeds.widths["scan"] == kind.width


def test_a_fixed_batch_size_does_not_make_the_questions_run_row_by_row(tmp_path, monkeypatch):
    cohort = toy(61)[0]
    model = adopt(cohort, exported(Late(), tmp_path, batch=1))
    z = model.encode(cohort).z
    calls, run = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: calls.append(1) or run(*given))
    model.outputs(z)
    assert len(calls) == 1


def test_absent_inputs_of_a_network_take_their_training_means(tmp_path):
    cohort = toy(200, gaps=0.2)[0]
    model = adopt(cohort, exported(Late(), tmp_path))
    encoded = model.encode(cohort)
    train = (cohort.table["split"] == "train").to_numpy()
    for name, lacking in zip(["age", "scan"], encoded.missing.T, strict=False):
        block = encoded.z[:, model.layout.slices[name]]
        np.testing.assert_allclose(block[lacking] - block[train & ~lacking].mean(0), 0, atol=1e-6)
    assert np.isfinite(probabilities(model, cohort)).all()


def test_select_and_target_pick_the_prediction(tmp_path):
    net, cohort = Findings(3), toy(61)[0]
    study = exported(net, tmp_path)
    for settings, cause in [({}, "Say with `select`"), ({"select": 1}, "`target`"), ({"select": "x"}, "outputs of")]:
        with pytest.raises(InputError, match=cause):
            adopt(cohort, amended(study, {"model": settings}))
    model = adopt(cohort, amended(study, {"model": {"select": 1, "target": 2}}))
    np.testing.assert_allclose(probabilities(model, cohort), net(*tensors(cohort))[1][:, 2].detach(), atol=1e-6)


def test_a_network_of_one_image_is_cut_before_its_last_layer(tmp_path):
    net = nn.Sequential(nn.Conv2d(1, 5, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 1), nn.Sigmoid())
    only_scan = {"inputs": {"age": None, "sex": None}}
    torch.onnx.export(net, torch.zeros(1, 1, 16, 16), tmp_path / "net.onnx", dynamo=False)
    cohort, study = toy(61, **only_scan)
    model = adopt(cohort, amended(study, {"data": {"split": "split"}, "model": {"file": tmp_path / "net.onnx"}}))
    own = net(torch.tensor(cohort.pixels["scan"]) / 255)[:, 0].detach()
    np.testing.assert_allclose(probabilities(model, cohort), own, atol=1e-6)
    assert model.layout.widths == (5,)


class TwoViews(nn.Module):
    """One encoder for both views, of which the second has its channels last."""

    def __init__(self):
        super().__init__()
        self.cnn, self.top = nn.Conv2d(1, 2, 16), nn.Linear(4, 1)

    def forward(self, scan, side):
        return self.top(torch.cat([self.cnn(scan), self.cnn(side.permute(0, 3, 1, 2))], 1).flatten(1))


def test_each_of_two_images_has_its_own_branch(tmp_path):
    net, (cohort, study) = TwoViews(), toy(61, inputs={"age": None, "sex": None})
    scans = torch.tensor(cohort.pixels["scan"]) / 255
    sides = scans.flip(0).permute(0, 2, 3, 1)
    torch.onnx.export(net, (scans[:2], sides[:2]), tmp_path / "net.onnx", input_names=["scan", "side"], dynamo=False)
    model = {"file": tmp_path / "net.onnx", "output": "logits", "classes": ["a", "b"]}
    study = amended(
        study, {"data": {"split": "split"}, "inputs": {"side": {"kind": "image", "size": 16}}, "model": model}
    )
    table = cohort.table.assign(side=cohort.table["scan"].to_numpy()[::-1])
    cohort = replace(
        cohort, table=table, inputs=study.inputs, pixels=dict.fromkeys(study.inputs, cohort.pixels["scan"])
    )
    adopted = adopt(cohort, study)
    np.testing.assert_allclose(probabilities(adopted, cohort), net(scans, sides)[:, 0].sigmoid().detach(), atol=1e-6)
    assert adopted.layout.widths == (2, 2)


def test_weights_in_a_second_file_are_watched_and_stored(tmp_path):
    net, cohort = Late(), toy(61)[0]
    study = exported(net, tmp_path)
    file, weights = tmp_path / "net.onnx", tmp_path / "net.onnx.data"
    onnx.save(onnx.load(file), file, save_as_external_data=True, location=weights.name, size_threshold=0)
    assert model_files(study) == [file, weights]
    model = adopt(cohort, study)
    weights.unlink()
    np.testing.assert_allclose(probabilities(model, cohort), net(*tensors(cohort))[:, 0].sigmoid().detach(), atol=1e-6)
    with pytest.raises(InputError, match=r"net\.onnx\.data, which does not exist"):
        adopt(cohort, study)


def test_inputs_of_the_wrong_shape_are_refused(tmp_path):
    study = exported(Late(), tmp_path)
    with pytest.raises(InputError, match="Set that input's `channels` and `size`"):
        adopt(toy(61, inputs={"scan": {"size": 12}})[0], study)
    for settings, cause in [
        ({"forward": None}, "3 columns without names"),
        ({"preprocessing": {"sex": {"encoding": "code"}}}, "takes 3 column.s., but is given 2"),
        ({"forward": {"image": "age"}}, "takes one image"),
    ]:
        with pytest.raises(InputError, match=cause):
            adopt(toy(61)[0], amended(study, {"model": settings}))


def test_a_file_has_no_heat_maps_and_says_so(tmp_path):
    cohort = toy(100)[0]
    model = adopt(cohort, exported(Late(), tmp_path))
    means = cohort_means(model, cohort, model.encode(cohort), seed=0)
    assert not means.by_input
    assert means.notes == ("There is no heat map of scan, as only a PyTorch model shows its layers and gradients.",)
