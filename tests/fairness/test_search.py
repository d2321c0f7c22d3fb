import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.subgroup_cohorts import grouped_rows, traits_of
from fusionlens.auditing.questions.failing_groups import failing_group_chapter
from fusionlens.fairness import FOUND, RULED_OUT, TOO_FEW, Outcomes, Traits, search_failing_groups
from fusionlens.fairness.probes import FeatureBlock
from fusionlens.report import Report

RNG = np.random.default_rng(0)
ROWS = 5000
Y = RNG.random(ROWS) < 0.25
NOISE = RNG.normal(size=ROWS)
VALUES = pd.DataFrame(
    {
        "age": RNG.integers(20, 90, ROWS),
        "ward": RNG.choice(["medical", "surgical", "cardiac"], ROWS),
        "lactate": np.where(RNG.random(ROWS) < 0.2, np.nan, RNG.lognormal(size=ROWS)),
    }
)


def search(signal, traits=None):
    """For a model that gives `signal` more log-odds to the rows where it sees a case."""
    risks = expit(2 * NOISE + 4 * signal - 3)
    return search_failing_groups(Outcomes.of(Y, risks, risks > 0.25), traits or Traits(values=VALUES))


def test_a_group_of_two_conditions_is_found_and_put_in_words():
    answer = search(Y & ~((VALUES["age"] > 66) & (VALUES["ward"] == "surgical")))
    (finding,) = failing_group_chapter(answer).findings
    assert set(answer.confirmed["where"].item().split(" and ")) == {"age is over 66", "ward is surgical"}
    assert finding.warning == "subgroup" and finding.text.startswith("Sensitivity is")
    assert answer.confirmed["patients"].item() < 0.6 * ROWS / 9  # the confirming half alone


def test_false_alarms_where_a_value_is_lacking_are_found():
    confirmed = search(Y | VALUES["lactate"].isna()).confirmed
    assert confirmed[["where", "measure"]].iloc[0].tolist() == ["lactate is not recorded", "false_alarms"]


def test_a_named_group_s_gap_neither_is_told_twice_nor_hides_another():
    traits = Traits(groups=VALUES[["ward"]], values=VALUES)
    assert search(Y & (VALUES["ward"] != "cardiac"), traits).verdict == RULED_OUT
    confirmed = search(Y & (VALUES["ward"] != "cardiac") & (VALUES["age"] > 33), traits).confirmed
    assert confirmed["where"].item().startswith("age is 33 or less")


def test_a_kind_of_image_is_found_and_described_by_what_goes_with_it():
    rng = np.random.default_rng(1)
    portable = rng.random(ROWS) < np.where(VALUES["ward"] == "cardiac", 0.5, 0.05)
    image = FeatureBlock(np.arange(ROWS), rng.normal(size=(ROWS, 10)) + 2 * portable[:, None])
    confirmed = search(Y & ~portable, Traits(values=VALUES, features={"xray": [image]})).confirmed
    assert confirmed["where"].iloc[0] == "xray has a certain look (common where ward is cardiac)"


def test_neither_noise_nor_the_model_s_own_inputs_make_a_group():
    verdicts = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rows = grouped_rows(rng, [400] * 5, np.linspace(0.05, 0.5, 5), rows_each=2)
        verdicts.append(search_failing_groups(rows.outcomes, traits_of(rng, rows)).verdict)
        labs = pd.DataFrame(rng.normal(size=(3000, 3))).add_prefix("lab")
        risks = expit(labs.sum(axis=1) - 1)
        outcomes = Outcomes.of(rng.random(3000) < risks, risks, risks > 0.3)
        verdicts.append(search_failing_groups(outcomes, Traits(values=labs)).verdict)
    assert verdicts.count(FOUND) <= 1


def test_few_patients_rule_nothing_out_and_a_small_group_is_never_named():
    ward = np.where(np.arange(400) < 40, "SECRET", "open")
    y = Y[:400] | (ward == "SECRET")
    risks = expit(NOISE[:400] + 4 * (y & (ward == "open")) - 2)
    outcomes = Outcomes.of(y, risks, risks > 0.5, patients=np.arange(400) // 4)
    answer = search_failing_groups(outcomes, Traits(values=pd.DataFrame({"ward": ward, "age": VALUES["age"][:400]})))
    html = Report("", [failing_group_chapter(answer)]).html()
    assert answer.verdict == TOO_FEW and "more patients are needed" in html and "SECRET" not in html


def test_with_three_classes_accuracy_is_searched():
    y = np.arange(ROWS) % 3
    seen = np.where(VALUES["age"] > 76, (y + 1) % 3, y)
    risks = softmax(np.random.default_rng(0).normal(size=(ROWS, 3)) + 3 * np.eye(3)[seen], axis=1)
    confirmed = search_failing_groups(Outcomes.of(y, risks, risks.argmax(1)), Traits(values=VALUES)).confirmed
    assert confirmed["measure"].iloc[0] == "accuracy" and confirmed["where"].iloc[0].startswith("age is over 7")
