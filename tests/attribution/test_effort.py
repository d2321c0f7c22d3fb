import pytest
from torch import nn

import fusionlens as fl
from fusionlens.attribution import assess_importance
from fusionlens.attribution.effort import published_methods_are_quick
from fusionlens.auditing.questions.importance import _methods_chapter
from fusionlens.head import Folds
from tests.heads import Opaque, mlp, normal


def convolutions(channels):
    maps = nn.Unflatten(1, (1, 16, 16)), nn.Conv2d(1, channels, 3), nn.Conv2d(channels, channels, 3)
    return nn.Sequential(*maps, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1))


def head_of(module, width):
    return fl.FusionHead(module, {"maps": width - 1, "age": 1}, normal(40, width), output="logits")


@pytest.mark.parametrize(
    ("module", "width", "is_quick"),
    [
        (mlp(1100), 1100, True),
        (Opaque(mlp(1100)), 1100, False),
        (convolutions(2), 256, True),
        (convolutions(32), 256, False),
    ],
    ids=["wide and dense", "wide", "light", "heavy"],
)
def test_a_head_is_quick_if_it_is_dense_or_light(module, width, is_quick):
    assert published_methods_are_quick(head_of(module, width)) == is_quick


def test_an_audit_leaves_out_the_slow_methods_and_says_so():
    head = head_of(Opaque(mlp(1100)), 1100)
    assessment = assess_importance(Folds.across(head, fl.Sample(head.train, head.train[:, 0] > 0)))
    assert list(assessment.shares) == ["reliance", "permutation", "shap"]
    assert "would take too long" in _methods_chapter(assessment).blocks[0].text
