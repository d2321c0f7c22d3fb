import gc

import numpy as np
import pytest
import torch

import fusionlens as fl
from fusionlens.head import FeatureFile, WideHead
from fusionlens.head.splitting.recording import Node
from fusionlens.missing.patterns import subsets
from fusionlens.storage import records
from tests.head.splitting.architectures import ARCHITECTURES
from tests.heads import brute_force, mlp, normal

INPUTS = {"image": 3, "age": 1, "sex": 2}
Z = np.column_stack([normal(120, 4), np.eye(2, dtype=np.float32)[(np.arange(120) % 3 > 0) * 1]])
Y = (Z[:, 0] + Z[:, 3] > 0).astype(int)
MISSING = np.random.default_rng(0).random((120, 3)) < 0.2


def on_disk(z=Z):
    return FeatureFile.written((part, list(INPUTS.values())) for part in np.array_split(z, 3))


@pytest.mark.parametrize("outputs", [1, 3])
def test_it_answers_as_a_head_with_moments_does(outputs):
    y = Y if outputs == 1 else np.arange(120) % 3
    narrow = fl.FusionHead(mlp(6, outputs), INPUTS, Z, categorical="sex")
    wide = WideHead(mlp(6, outputs), INPUTS, on_disk(), categorical="sex")
    np.testing.assert_allclose(np.concatenate(wide.absent), narrow.moments.absent, atol=1e-6)
    for ask in (
        lambda head, z: fl.importance(head, z, y, method="permutation", by="input", repeats=3, missing=MISSING).table,
        lambda head, z: head.logits_without(head.rows(z, missing=MISSING).z, subsets(3, range(4))),
    ):
        np.testing.assert_allclose(ask(wide, on_disk()), ask(narrow, Z), atol=1e-4)


def test_shapley_values_of_film_match_brute_force_on_the_whole_model():
    case = ARCHITECTURES["film"]()
    case.model.noise.reset_parameters()
    head, z = fl.split_model(case.model, loader=case.loader(torch.arange(41) % 2), absent=dict.fromkeys(case.inputs, 0))
    tensors = case.arguments(slice(5))
    widths = [tensor[0].numel() for tensor in tensors]

    def risk(rows):
        blocks = torch.tensor(rows, dtype=torch.float32).split(widths, 1)
        out = case.model(*(block.view_as(tensor) for block, tensor in zip(blocks, tensors, strict=True)))
        return out.double().sigmoid().detach().numpy()[:, 0]

    flat = torch.cat([tensor.flatten(1) for tensor in tensors], 1).numpy()
    wanted = [brute_force(risk, flat, 0, np.repeat(range(3), widths), [player]) for player in range(3)]
    np.testing.assert_allclose(fl.shapley(head, z[:5]).values[case.inputs].T, wanted, atol=1e-6)


def test_a_whole_audit_runs_each_row_once_for_each_pattern_and_names_what_it_left_out(tmp_path):
    runs = []

    def model(z):
        runs.append(len(z))
        return 2 * z[:, 0] + z[:, -1]

    z = np.zeros((120, 8193), np.float32)
    z[:, [0, -1]] = Z[:, [0, 3]]
    head = fl.FusionHead(model, {"scan": 8192, "age": 1}, z)
    rows = head.rows(z).z
    runs.clear()
    fl.shapley(head, rows), fl.missing_inputs(head, rows, Y, shares={"age": 1}), fl.Reliability(head).fit(rows, Y)
    assert sum(runs) == 3 * 120 + 1

    report = fl.audit(head, (z, Y))
    assert report.summary["importance"]["scan"] > report.summary["importance"]["age"] > 0
    assert "at most 8,192 columns" in report.save(tmp_path / "report.html").read_text()
    for ask in (
        lambda: fl.importance(head, z, Y, method="lime"),
        lambda: fl.shapley(head, z, by="column"),
        lambda: fl.Reliability(head, "mahalanobis"),
    ):
        with pytest.raises(ValueError, match="at most 8,192"):
            ask()
    with pytest.raises(ValueError, match="Influence needs"):
        fl.Influence(head, z, Y)


def test_rows_that_another_head_checked_get_this_head_s_outputs():
    first, second = (WideHead(mlp(6, seed=seed), INPUTS, Z) for seed in (0, 1))
    rows = first.rows(Z).z
    first.logits(rows)
    np.testing.assert_allclose(second.logits(second.rows(rows).z), mlp(6, seed=1)(torch.tensor(Z)).detach(), atol=1e-6)


def test_features_of_another_head_are_refused():
    with pytest.raises(ValueError, match="not those of this head"):
        WideHead(mlp(6), {"image": 2, "age": 2, "sex": 2}, Z).rows(on_disk())


def test_a_feature_file_is_picked_from_summarised_and_stored(tmp_path):
    records.save(on_disk()[Y == 1][::-1], tmp_path)
    features = records.load(FeatureFile, tmp_path)
    wanted = Z[Y == 1][::-1]
    np.testing.assert_array_equal(features, wanted)
    matrix, widths = features.pooled(2)
    assert widths == (2, 1, 2)
    np.testing.assert_allclose(matrix[:, :2], np.column_stack([wanted[:, 0], wanted[:, 1:3].mean(1)]), atol=1e-6)


def test_encoding_leaves_no_batch_s_features_to_the_garbage_collector():
    case = ARCHITECTURES["film"]()
    loader = case.loader(torch.arange(41) % 2)
    split = fl.split_model(case.model, loader=loader)
    gc.collect()
    earlier = {thing for thing in gc.get_objects() if type(thing) is Node}
    gc.disable()
    try:
        split.encode(loader)
        nodes = [thing for thing in gc.get_objects() if type(thing) is Node and thing not in earlier]
    finally:
        gc.enable()
    assert nodes and all(node.value is None for node in nodes)
