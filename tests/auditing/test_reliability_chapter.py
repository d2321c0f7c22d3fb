"""The chapters on missing inputs and reliability, from assessments that went through storage."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fusionlens as fl
from benchmarks.patients import Patients
from fusionlens.auditing.questions.missing import missing_chapter
from fusionlens.auditing.questions.reliability import reliability_chapters
from fusionlens.head import Folds
from fusionlens.missing import assess_missing
from fusionlens.reliability import assess_reliability
from fusionlens.report import Report
from fusionlens.storage import records


def report(head, held, test, classes, folder, **options):
    shares = pd.DataFrame({"average": 1 / len(head.layout.names)}, index=list(head.layout.names))
    result = (
        assess_missing(Folds.single(head, held, test), shares, **options),
        assess_reliability(Folds.single(head, held, test), shares, compare=["combined"]),
    )
    for number, assessment in enumerate(result):
        records.save(assessment, folder / str(number))
    missing, reliability = (records.load(type(one), folder / str(number)) for number, one in enumerate(result))
    page = Report("Audit", [missing_chapter(missing), *reliability_chapters(reliability, classes)])
    return page, {finding.topic: finding for finding in page.findings}


def test_the_findings_at_low_prevalence(tmp_path):
    rare = Patients(-3.7)
    test = rare.draw(4000, 1)
    abroad = np.arange(4000) < 800
    y = np.where(abroad, np.random.default_rng(0).permutation(test.y), test.y)
    groups = pd.DataFrame(
        {"site": np.where(abroad, "abroad", "home"), "name": [f"P{i}x" for i in range(4000)], "age": test.z[:, 5]}
    )
    samples, costs = (rare.draw(2000, 0), replace(test, y=y, groups=groups)), {"xray": 50, "sex": 5}
    head = rare.head(threshold="balanced")
    page, findings = report(head, *samples, ("well", "ill"), tmp_path, metric="accuracy", costs=costs)
    assert findings["If an input is missing"].text.startswith("Without xray, AUROC falls")
    assert findings["Cost"].text.startswith("Leaving out sex cuts the cost from 55 to 50")
    assert findings["Trust in a prediction"].text.startswith("In this cohort, a flag is right for ")
    assert "When to defer" not in findings
    assert page.summary["deferral"]["accuracy"] > max(page.summary["reliability"]["right_by_call"]["ill"], 0.9)
    assert "accuracy can rise while the model gets worse" in (html := page.html())
    assert "site: abroad" in html and "P7x" not in html


@pytest.mark.parametrize("classes", [2, 3])
def test_a_handful_of_rows_with_absent_inputs(classes, tmp_path):
    z = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    y = z.argmax(1) if classes == 3 else z[:, 0] > 0
    head = fl.FusionHead(lambda z: z if classes == 3 else z[:, 0], {"a": 1, "b": 2}, z, threshold="balanced")
    groups, missing = pd.DataFrame({"ward": np.arange(20) % 4}), [["b"], [], [], []] * 5
    held, test = (fl.Sample(z[part], y[part], None, missing, groups) for part in (slice(20), slice(20, 40)))
    page, findings = report(head, held, test, tuple("xyz"[:classes]), tmp_path)
    trust = findings["Trust in a prediction"]
    assert trust.unsettled and "too few patients to confirm" in trust.text and "more patients are needed" in trust.text
    assert "Read the bands, not the numbers" in page.html()
    assert "nan" not in " ".join(page.summary["findings"])
