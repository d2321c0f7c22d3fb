"""The first screen's sentences agree with each other, and with the tables below them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fusionlens as fl
from fusionlens.auditing.questions.importance import importance_chapter
from fusionlens.auditing.questions.missing import missing_chapter
from fusionlens.report import Details, Table
from tests.heads import normal

WEIGHTS = np.array([1.5, 0.9, 0.3, 0.1])
Z = normal(500, 4)
Y = Z @ WEIGHTS + np.random.default_rng(1).logistic(size=500) > 0.5
HEAD = fl.FusionHead(
    lambda z: 1.5 * z[:, 0] + 0.9 * z[:, 1] + 0.3 * z[:, 2:].sum(1), dict.fromkeys("abcd", 1), Z, threshold="balanced"
)
GAPS = pd.DataFrame({"b": np.arange(500) % 3 == 0})


@pytest.fixture(scope="module", params=["folds", "one split"])
def report(request):
    options = {"compare": [], "costs": dict.fromkeys("abcd", 1)}
    if request.param == "folds":
        return fl.audit(HEAD, fl.Sample(Z, Y, missing=GAPS), **options)
    return fl.audit(HEAD, *(fl.Sample(Z[half], Y[half], missing=GAPS[half]) for half in np.s_[:250, 250:]), **options)


def cells(blocks):
    for block in blocks:
        if isinstance(block, Details):
            yield from cells(block.blocks)
        elif isinstance(block, Table):
            yield from map(str, block.frame.to_numpy().ravel())


def test_every_estimate_on_the_first_screen_is_in_its_chapter_s_tables_letter_for_letter(report):
    estimates = 0
    for chapter in report.chapters:
        for finding in (finding for finding in chapter.findings if not finding.minor):
            for estimate in re.findall(r"-?[\d.]+%? \([^()]* to [^()]*\)", finding.text):
                assert estimate in set(cells(chapter.blocks)), finding
                estimates += 1
    assert estimates >= 9


def test_the_model_has_one_performance(report):
    by_title = {chapter.title: chapter for chapter in report.chapters}
    performance = by_title["Performance"].blocks[-1].blocks[0].frame.set_index("Measure").iloc[:, 0]
    figures = next(block for block in by_title["Missing inputs"].blocks if isinstance(block, Details))
    nothing_missing = next(block for block in figures.blocks if isinstance(block, Table)).frame.iloc[0]
    assert nothing_missing["AUROC"] == performance.iloc[0]
    for metric in ("Sensitivity", "Specificity", "Accuracy"):
        assert nothing_missing[metric] == performance[metric]
        assert (
            report.results.reliability.reported.coverage.at[0, metric.lower()]
            == report.summary["model"][metric.lower()]
        )
    aurocs = re.findall(r"(?:AUROC is|AUROC falls from|against) (0\.\d+)", " ".join(report.summary["findings"]))
    assert aurocs == [f"{report.summary['model']['auroc']:.2f}"] * 3


def test_an_input_whose_harm_is_not_measurable_is_not_named_with_a_share(report):
    importance = report.results.importance
    table = pd.DataFrame(
        {"share": [0.6, 0.3, 0.1, 0], "low": [0.5, 0.2, 0, 0], "high": [0.7, 0.4, 0.2, 0]}, list("abcd")
    )
    falls = importance.falls.assign(low=[0.1, 0.02, -0.01, -0.01])
    (finding,) = importance_chapter(
        replace(importance, default=replace(importance.default, table=table), falls=falls, groups=())
    ).findings
    assert finding.text.endswith("then on b (30%). Shuffling c or d does no measurable harm.")


def test_the_sentence_on_missing_inputs_begins_with_the_most_important_one(report):
    missing = report.results.missing
    assert missing.leading == "a" and missing_chapter(missing).findings[0].text.startswith("Without a, AUROC falls")
    text = missing_chapter(replace(missing, leading="d")).findings[0].text
    assert text.startswith("Without d,") and "relies more on d, but copes worse without a" in text
