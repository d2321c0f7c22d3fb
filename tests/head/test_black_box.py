"""A black box's outputs are read as those of any other model."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import fusionlens as fl
from fusionlens.errors import InputError

RNG = np.random.default_rng(0)
ROWS = {"age": RNG.normal(size=300), "lab": RNG.normal(size=300)}
Y = 2 * ROWS["age"] + RNG.normal(size=300) > 0


def logits(function, **options):
    box = fl.BlackBox(function, {"age": 0, "lab": 0}, **options)
    return box.logits(box.rows(ROWS, Y).z)[:, 0]


def findings(rows):
    return np.column_stack([rows["lab"], 3 * rows["lab"], rows["age"]])


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda rows: {"attention": findings(rows), "logits": rows["age"]}, {}),
        (lambda rows: (rows["lab"], rows["age"]), {"select": 1}),
        (lambda rows: rows["age"].tolist(), {}),
        (lambda rows: expit(findings(rows)), {"target": 2, "output": "probabilities"}),
    ],
)
def test_the_prediction_is_found_or_chosen(function, options):
    np.testing.assert_allclose(logits(function, **options), ROWS["age"])


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda rows: (rows["lab"], rows["age"]), {}, "Say with `select`"),
        (findings, {}, "`target`"),
        (lambda rows: findings(rows)[:, 1:], {}, "output 1 alone"),
        (lambda rows: softmax(findings(rows)[:, 1:], 1), {}, "add up to 1"),
    ],
)
def test_an_unclear_reading_is_refused(function, options, cause):
    with pytest.raises(InputError, match=cause):
        logits(function, **options)


def test_outputs_between_0_and_1_get_a_warning_unless_they_are_declared(recwarn):
    logits(lambda rows: expit(rows["age"]), output="logits")
    assert not recwarn
    with pytest.warns(UserWarning, match="between 0 and 1"):
        logits(lambda rows: expit(rows["age"]))
