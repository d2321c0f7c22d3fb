import numpy as np
import pandas as pd
import pytest

import fusionlens as fl
from fusionlens.head import Folds
from fusionlens.missing import assess_missing
from fusionlens.missing.validation_rows import ValidationRows

INPUTS = {"lactate": 1, "pressure": 1, "age": 1}


def ward(rows, seed, mild=0.0):
    """Lactate is measured in half. With `mild`, the cases in whom it was not measured show that much less."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.25).astype(int)
    missing = rng.random((rows, 3)) < [0.5, 0.2, 0]
    z = rng.normal(size=(rows, 3)) + np.outer(y * (1 - mild * missing[:, 0]), [1.5, 1, 1])
    return fl.Sample(z, y, missing=missing)


def head_for(point):
    return fl.FusionHead(lambda z: z @ z.new_tensor([1.5, 1, 1]), INPUTS, ward(200, 0).z, operating_point=point)


@pytest.mark.parametrize("point", ["balanced", {"sensitivity": 0.9}, {"flag_rate": 0.2}, {"risk": 0.8}])
def test_the_table_of_missing_inputs_is_what_scoring_does(point):
    head, validation, test = head_for(point), ward(700, 1), ward(500, 2)
    shares = pd.DataFrame({"given": dict.fromkeys(INPUTS, 1 / 3)})
    table = assess_missing(Folds.single(head, validation, test), shares).table
    forecast = fl.missing_inputs(head, validation.z, validation.y, missing=validation.missing, shares=shares).table
    reliability = fl.Reliability(head, resamples=2).fit(validation.z, validation.y, missing=validation.missing)
    assert forecast["threshold"].tolist() == pytest.approx(table["threshold"].tolist())
    for line in table.itertuples():
        scored = reliability.predict(test.z, missing=test.missing | head.layout.mask(line.missing))
        flagged = scored["prediction"].to_numpy()
        assert (line.sensitivity, line.specificity) == pytest.approx(
            (flagged[test.y == 1].mean(), 1 - flagged[test.y == 0].mean())
        )
        assert scored["threshold"][~test.missing.any(1)].tolist()[0] == pytest.approx(line.threshold)


def test_with_folds_the_table_gives_the_thresholds_that_are_kept():
    results = fl.audit(head_for({"specificity": 0.9}), ward(400, 1), compare=[]).results
    stored = {curves.missing: curves.cut for curves in results.reliability.curves.patterns}
    assert results.missing.table.set_index("missing")["cut"].to_dict() == pytest.approx(stored)


def test_the_target_holds_in_patients_who_were_not_tested_as_they_looked_well():
    head = head_for({"sensitivity": 0.9})
    validation, test = (head.rows_of(ward(40_000, seed, mild=0.9)) for seed in (1, 2))
    flagged = ValidationRows(head, validation).predictions(head.logits(test.z), test.missing)
    by_pattern = pd.Series(flagged[test.y == 1]).groupby(list(test.missing[test.y == 1, :2].T)).mean()
    assert by_pattern.tolist() == pytest.approx([0.9] * 4, abs=0.04)


def test_complete_rows_without_cases_do_not_set_a_sensitivity():
    head, sample = head_for({"sensitivity": 0.9}), ward(600, 1)
    missing = np.column_stack([sample.y == 1, np.zeros((600, 2), bool)])
    positions, _ = ValidationRows(head, head.rows(sample.z, sample.y, missing=missing)).choosers(np.zeros(3, bool))
    assert sample.y[positions].sum() >= 11
