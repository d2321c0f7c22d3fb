"""The aggregate report of the AVA study."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from fusionlens.auditing.chapters.performance import FEW_PATIENTS
from fusionlens.auditing.cohort_chapter import cohort_chapter, cohort_report
from fusionlens.cohort import Cohort
from fusionlens.report import Block, Chapter, Details, Finding, Note, Picture, Report, Table, Text
from fusionlens.report.wording import estimate, listed, triple
from fusionlens.sources.icu.stays import UNTIMED
from fusionlens.study import Study
from fusionlens.workflows.ava import figures
from fusionlens.workflows.ava.candidates import Candidates
from fusionlens.workflows.ava.comparison import ALL_MODELS, METHODS, Comparison
from fusionlens.workflows.ava.growth import Growth
from fusionlens.workflows.ava.performance import BOOSTING
from fusionlens.workflows.ava.verdict import percent, verdict


def ava_report(study: Study, cohort: Cohort, candidates: Candidates, comparison: Comparison, growth: Growth) -> Report:
    test = cohort.table.iloc[cohort.rows_of("test")]
    rarest = int(test.groupby("label")["patient"].nunique().min())
    enough = rarest >= FEW_PATIENTS
    chapters = [
        _caveats(cohort, rarest),
        _models(candidates, float(test["label"].mean())),
        _explanations(comparison, candidates, enough),
        _features(comparison, cohort, enough),
        _anchors(comparison, candidates),
        _growth(growth),
        cohort_chapter(cohort),
    ]
    return cohort_report(study, cohort, chapters)


def _spelt(table: pd.DataFrame, name: str, form: Callable[..., str] = estimate, scale: float = 1) -> list[str]:
    return [form(*triple(row, name, scale)) for _, row in table.iterrows()]


def _caveats(cohort: Cohort, rarest: int) -> Chapter:
    findings, patients = [], cohort.table["patient"].nunique()
    if rarest < FEW_PATIENTS:
        rounded = round(patients, 1 - len(str(patients)))
        text = (
            f"{'About ' * (rounded != patients)}{rounded:,} patients are too few to conclude anything: only {rarest} "
            "test patients are in the rarer class. What follows shows that the analysis runs, and no more."
        )
        findings.append(Finding("Too little data", text, warning=True))
    if any(UNTIMED in note for note in cohort.notes):
        findings.append(Finding("The label", UNTIMED, warning=True))
    return Chapter("Caveats", [], findings)


def _models(candidates: Candidates, prevalence: float) -> Chapter:
    table, best = candidates.performance, candidates.performance.loc[candidates.best]
    shown = {"Model": table.index, "AUROC": _spelt(table, "auroc"), "AUPRC": _spelt(table, "auprc")}
    text = f"The best network, {candidates.best}, has an AUROC of {estimate(*triple(best, 'auroc'))} on test patients"
    if "crossed" in table:
        finer = partial(estimate, digits=3)
        shown |= {
            "AUROC, cross-validated": _spelt(table, "crossed", finer),
            "Beyond boosting": _spelt(table, "gap", finer),
        }
        shown["Beyond boosting"][table.index.get_loc(BOOSTING)] = ""
        text += (
            f". Cross-validated it has {estimate(*triple(best, 'crossed'))}, "
            f"and gradient boosting {estimate(*triple(table.loc[BOOSTING], 'crossed'))}."
        )
    else:
        text += f", and gradient boosting {estimate(*triple(table.loc[BOOSTING], 'auroc'))}."
    caption = "Networks in blue, baselines in orange, with 95% intervals. Further right is better; dotted is chance."
    blocks: list[Block] = [
        Text(
            "Each network is named by its number of hidden layers and its activation. The best is the one with the "
            "lowest validation loss; test rows had no part in that choice. Cross-validation trains every model anew "
            "and tests each patient once, so its intervals are narrower."
        ),
        Picture.of(figures.performance(table, prevalence), caption),
        Table(pd.DataFrame(shown), f"{prevalence:.1%} of the test patients have sepsis."),
    ]
    summary = {"model": {"name": candidates.best, **best}, "models": table.to_dict("index")}
    return Chapter("Models", blocks, [Finding("How good it is", text)], summary)


def _explanations(comparison: Comparison, candidates: Candidates, enough: bool) -> Chapter:
    found, scores, m = verdict(comparison, enough=enough), comparison.scores, len(comparison.gold)
    overall = scores[scores["model"] == ALL_MODELS]
    own = comparison.gains[comparison.gains["aggregate"].str[1:] == comparison.gains["plain"]]
    gained = dict(zip(own["aggregate"], _spelt(own, "recall", scale=100), strict=True))
    means = {
        "Method": overall["method"],
        "Recall": _spelt(overall, "recall", percent),
        "Gain over the plain method (points)": overall["method"].map(gained),
        "Faithfulness (points of risk)": _spelt(overall, "faithfulness", scale=100),
    }
    by_model = scores.assign(text=_spelt(scores, "recall", percent)).pivot(
        index="method", columns="model", values="text"
    )
    by_model = by_model.loc[list(METHODS), list(candidates.models)].rename_axis("Method").reset_index()
    ranks = comparison.method_ranks.loc[lambda table: (table @ np.arange(len(table))).sort_values().index]
    blocks: list[Block] = [
        Text(
            f"SHAP and IG (integrated gradients) explain a patient's own prediction. An aggregate explains it by those "
            f"of the {candidates.settings.k} most influential past patients: their weighted mean (W), Borda count (B) "
            f"or Markov chain (M). Recall is the share of a gold set among a method's first {m} features, over "
            f"{comparison.explained:,} test patients. The gold set is what a pruned decision tree uses: "
            f"{listed(comparison.gold)}."
        ),
        Text(
            "The gold set is the same for everyone, so recall rewards a method for giving every patient the same "
            "answer, and its intervals do not cover the choice of the tree. Faithfulness asks about the patient in "
            "hand: how far their risk moves when the method's first features take the training mean."
        ),
        Table(pd.DataFrame(means), "The mean over the six networks. Higher is better in every column."),
        Table(by_model, "Recall for each network and method."),
        Picture.of(
            figures.curves(comparison.by_size, "m", "recall", ("Size of the gold set, m", "Recall")),
            f"Recall against m for {candidates.best}, with 95% bands. With every feature in the gold set, all methods "
            "reach 100%: what counts is the height above the dotted line.",
        ),
        Picture.of(
            figures.curves(
                comparison.deletion, "deleted", "change", ("Features removed, in the method's order", "Risk moved"), 1
            ),
            f"Deletion curves for {candidates.best}, with 95% bands. The sooner a curve rises, the more faithful the "
            "method is to the patient's own prediction.",
        ),
        Picture.of(
            figures.shares(ranks.rename(columns=lambda rank: int(rank) + 1), "Rank by recall", "Method", 6.4),
            f"How often each method took each rank for {candidates.best}, in percent of 1,000 resamples of "
            f"{min(100, comparison.explained)} test patients. A dark cell on the left is a steady winner.",
        ),
    ]
    if comparison.unsupported:
        unsupported = f"For {comparison.unsupported} test patients no past patient has a positive influence."
        blocks.insert(2, Note(f"{unsupported} Their aggregates are empty, and score as a random ranking would."))
    summary = {
        "verdict": {"aggregate": found.aggregate, "recall": found.recall, "faithfulness": found.faithfulness},
        "gold_set": comparison.gold,
        "recall": scores.pivot(index="model", columns="method", values="recall").to_dict("index"),
        "faithfulness": overall.set_index("method")["faithfulness"].to_dict(),
        "ranked_first": ranks["0"].to_dict(),
    }
    finding = Finding("Explaining by past patients", found.text)
    return Chapter("Explanations", blocks, [finding], {"explanations": summary})


def _features(comparison: Comparison, cohort: Cohort, enough: bool) -> Chapter:
    ranks = comparison.input_ranks.loc[lambda table: (table @ np.arange(len(table))).sort_values().index]
    leading, decoys = list(ranks.index[: len(comparison.gold)]), comparison.decoys
    among, places = int(decoys["among"].iloc[0]), decoys.groupby("input")["rank"].mean()
    text = f"The explanations lean most on {listed(leading)}."
    if drivers := [name for name, share in cohort.truth.items() if share]:
        text += f" {len(set(drivers) & set(leading))} of the {len(drivers)} true drivers are among them."
    high = places.min() <= among / 3  # where few features matter, one that does not can well be in the upper half
    ranked = listed(f"{name.replace('_', ' ')} ranks {place:.0f}" for name, place in places.items())
    check = f"Added as a check, {ranked} of {among}" + (": too high." if high else ": outside the leading third.")
    spelt = decoys.assign(text=_spelt(decoys, "rank", partial(estimate, digits=1)))
    table = spelt.pivot(index="method", columns="input", values="text").loc[list(METHODS[:-1])]
    blocks: list[Block] = [
        Picture.of(
            figures.shares(ranks.rename(columns=lambda rank: int(rank) + 1), "Rank", "Feature", 9.5),
            "How often each feature took each rank, in percent of such resamples, pooled over the eight methods. "
            "A feature that matters has its dark cells on the left.",
        ),
        Table(
            table.rename_axis("Method").reset_index(),
            f"The mean rank, out of {among}, of features that should not matter, in a network trained with them.",
        ),
    ]
    findings = [Finding("What it relies on", f"{text} {check}", warning=bool(high and enough))]
    return Chapter("Features", blocks, findings, {"importance": comparison.importance, "decoy_ranks": dict(places)})


def _anchors(comparison: Comparison, candidates: Candidates) -> Chapter:
    anchors = comparison.anchors
    columns = {
        "Outcome is not the call": _spelt(anchors, "contrary", percent),
        "Nearer than this share of past patients": _spelt(anchors, "nearness", percent),
        "Different anchors": [f"{count:,}" for count in anchors["distinct"]],
        "WSHAP recall": _spelt(anchors, "recall", percent),
        "WSHAP faithfulness": _spelt(anchors, "faithfulness", scale=100),
    }
    table = pd.DataFrame(columns, anchors.index + " influence").T.reset_index(names="")
    relative = percent(*triple(anchors.loc["relative"], "nearness"))
    blocks: list[Block] = [
        Text(
            "A patient's anchor is the past patient who most supports the model's call. Raw influence favours those "
            "whom the model fits worst. Relative influence, which this report uses, divides by how much each one "
            "moves the whole model. Its anchors nearly always had the outcome that was called, so their outcomes are "
            "no second opinion."
        ),
        Table(table, f"The anchors of {comparison.explained:,} test patients under {candidates.best}."),
    ]
    if len(comparison.counterfactual):
        blocks.append(
            Picture.of(
                figures.counterfactual(
                    comparison.counterfactual, "Mean size of the change in risk (percentage points)"
                ),
                "The counterfactual: how far a patient's risk would move had one measurement of their anchor been one "
                "standard deviation higher, to first order and with 95% intervals. Small values mean that no "
                "prediction hangs on a single past patient.",
            )
        )
    text = f"The past patient who most supports a call is, on average, a closer match than {relative} of all others."
    return Chapter("Anchor patients", blocks, [Finding("Anchors", text)], {"anchors": anchors.to_dict("index")})


def _growth(growth: Growth) -> Chapter:
    stages = growth.stages
    if len(stages) < 2:
        return Chapter("As the training set grows", [Note("No smaller training set holds both outcomes.")])
    first, before, last = stages.index[[0, -2, -1]].map(lambda size: f"{int(size):,}")
    text = (
        f"From {before} to {last} training patients, {percent(*triple(stages.iloc[-1], 'kept'))} of anchors stayed "
        f"among the most influential. Patients unlike any seen went from {stages['uncharted'].iloc[0]:.0%} with "
        f"{first} to {percent(*triple(stages.iloc[-1], 'uncharted'))}."
    )
    consensus = growth.consensus.loc[growth.consensus.max(axis=1).nlargest(12).index]
    errors = {
        "Training patients": stages.index,
        "Uncharted": _spelt(stages, "uncharted", percent),
        "Wrong calls among them": _spelt(stages, "uncharted_error", percent),
        "Wrong calls among the others": _spelt(stages, "charted_error", percent),
    }
    blocks: list[Block] = [
        Text(
            "The best architecture is trained again on the first eighth, quarter and half of the training rows. A "
            "patient is uncharted while their five nearest training patients lie farther away than those of nine in "
            "ten validation patients do with all rows, so about a tenth stay uncharted to the end."
        ),
        Picture.of(
            figures.growth(stages),
            "With 95% bands. Middle: the share of anchors that are still among the most influential, and of consensus "
            "features (the first of WSHAP) that remain, after the training set has doubled.",
        ),
        Picture.of(
            figures.shares(consensus, "Training patients", "Feature", 6.4),
            "The percentage of test patients who have each feature among their consensus features. A row that darkens "
            "to the right is something that the model learns late.",
        ),
    ]
    if len(growth.regions):
        caption = (
            "Clusters of patients, named after what sets them apart, with the percentage of their n test patients who "
            "are uncharted. A row that fades to the right is a region that becomes known."
        )
        blocks.append(Picture.of(figures.shares(growth.regions, "Training patients", "Region", 7.5), caption))
    caption = "Unusual patients are often the sicker ones, and are more often called septic for that reason too."
    blocks.append(Details("Wrong calls in uncharted regions", [Table(pd.DataFrame(errors), caption)]))
    summary = {"growth": stages.to_dict("index")}
    return Chapter("As the training set grows", blocks, [Finding("With more patients", text)], summary)
