from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from fusionlens.errors import InputError
from fusionlens.models import FittedModel, lightning, train
from fusionlens.storage import records
from tests.cohorts import toy
from tests.weighted_metrics import probabilities


def logits_of(model, cohort, split):
    features = model.encode(cohort)
    rows = features.sample(split)
    return model.head(features.sample("train").z).logits(rows.z), rows.y


def assert_same_weights(one, other):
    assert one.weights.keys() == other.weights.keys()
    assert all(torch.equal(one.weights[key], other.weights[key]) for key in one.weights)


@pytest.fixture(scope="module")
def with_gaps():
    cohort, study = toy(gaps=0.2)
    return cohort, train(cohort, study)


def test_it_learns_from_rows_with_absent_inputs(with_gaps):
    cohort, model = with_gaps
    logits, y = logits_of(model, cohort, "test")
    assert len(y) == len(cohort.rows_of("test"))
    assert roc_auc_score(y, logits[:, 0]) > 0.85


def test_absent_inputs_take_the_training_mean_or_the_commonest_category(with_gaps):
    cohort, model = with_gaps
    rows = model.encode(cohort).sample("train")
    head = model.head(rows.z)
    assert head.layout.widths == (1, 3, 2)
    np.testing.assert_allclose(head.moments.absent, [*rows.z[:, :4].mean(0), 0, 1], atol=1e-4)
    lacking = rows.missing[:, head.layout.owner]
    np.testing.assert_array_equal(rows.z[lacking], np.broadcast_to(head.moments.absent, rows.z.shape)[lacking])


def test_an_unseen_category_is_absent_and_reported_but_another_case_is_not(with_gaps):
    cohort, model = with_gaps
    new = cohort.take(np.zeros(3, int))
    features = model.encode(replace(new, table=new.table.assign(sex=["F", " f", "X"])))
    assert features.missing[:, 2].tolist() == [False, False, True]
    assert features.z[:, 4].tolist() == [1, 1, 0]
    assert ["X" in problem for problem in features.table["problem"]] == [False, False, True]


def test_a_stored_model_gives_the_same_features(with_gaps, tmp_path):
    cohort, model = with_gaps
    records.save(model, tmp_path)
    np.testing.assert_array_equal(records.load(FittedModel, tmp_path).encode(cohort).z, model.encode(cohort).z)


def test_it_stops_early_and_keeps_the_best_epoch():
    cohort, study = toy(80, inputs={"scan": None}, training={"max_epochs": 300, "patience": 4, "learning_rate": 0.05})
    model = train(cohort, study)
    best = model.history["validation_loss"].idxmin()
    assert len(model.history) == best + 5
    logits, y = logits_of(model, cohort, "validation")
    assert log_loss(y, probabilities(logits)) == pytest.approx(model.history["validation_loss"][best], rel=1e-5)


def test_three_classes():
    cohort, study = toy(400, classes=3, training={"max_epochs": 20})
    logits, y = logits_of(train(cohort, study), cohort, "test")
    assert (logits.argmax(1) == y).mean() > 0.85


def test_test_rows_have_no_say_and_the_global_random_state_is_untouched():
    cohort, study = toy(100)
    tested = cohort.table["split"] == "test"
    changed = cohort.table.assign(
        age=cohort.table["age"].mask(tested, 1e6), label=cohort.table["label"].mask(tested, 0)
    )
    state = torch.get_rng_state()
    assert_same_weights(train(cohort, study), train(replace(cohort, table=changed), study))
    assert torch.equal(state, torch.get_rng_state())


def test_an_interrupted_training_resumes_and_ends_the_same(tmp_path, monkeypatch):
    cohort, study = toy(200, network={"dropout": 0.2})
    undisturbed = train(cohort, study)
    monkeypatch.setattr(lightning, "CHECKPOINT_SECONDS", 0)
    step, epochs = lightning.FusionModule.training_step, []

    def dies_once(self, batch):
        epochs.append(self.current_epoch)
        if len(epochs) == 14:
            raise MemoryError
        return step(self, batch)

    monkeypatch.setattr(lightning.FusionModule, "training_step", dies_once)
    with pytest.raises(MemoryError):
        train(cohort, study, checkpoints=tmp_path)
    resumed = train(cohort, study, checkpoints=tmp_path)
    assert epochs[14] == 3
    pd.testing.assert_frame_equal(resumed.history, undisturbed.history)
    assert_same_weights(resumed, undisturbed)


def test_two_processes_learn_what_one_does():
    cohort, study = toy(320, inputs={"scan": None})
    alone = train(cohort, study)
    shared = train(*toy(320, inputs={"scan": None}, training={"devices": 2}))
    np.testing.assert_allclose(shared.history["validation_loss"], alone.history["validation_loss"], rtol=1e-3)


def test_a_split_without_a_class_is_refused():
    cohort, study = toy(60)
    with pytest.raises(InputError, match="train split has no row of class 'b'"):
        train(replace(cohort, table=cohort.table.assign(label=0)), study)
