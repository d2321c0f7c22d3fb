"""The aggregate report of the AVA study."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.cohort_chapter import cohort_chapter, cohort_report
from fusionlens.auditing.questions.performance import FEW_PATIENTS
from fusionlens.cohort import Cohort
from fusionlens.influence.quality import RESAMPLE_ROWS, RESAMPLES
from fusionlens.report import Block, Chapter, Details, Finding, Note, Picture, Report, Table, Text
from fusionlens.report.wording import estimate, listed, triple
from fusionlens.sources.icu.stays import UNTIMED
from fusionlens.study import Study
from fusionlens.workflows.ava import figures
from fusionlens.workflows.ava.candidates import Candidates
from fusionlens.workflows.ava.comparison import ALL_MODELS, EXPLAINING_METHODS, METHODS, ExplanationComparison
from fusionlens.workflows.ava.growth import Growth
from fusionlens.workflows.ava.performance import BOOSTING
from fusionlens.workflows.ava.verdict import percent, verdict


def ava_report(
    study: Study, cohort: Cohort, candidates: Candidates, comparison: ExplanationComparison, growth: Growth
) -> Report:
    """The shareable report: models, explanations, features, anchors, growth and the cohort."""
    test = cohort.table.iloc[cohort.rows_of("test")]
    rarer_class_size = int(test.groupby("label")["patient"].nunique().min())
    enough = rarer_class_size >= FEW_PATIENTS
    prevalence = float(test["label"].mean()) if privacy.may_count(test["label"] == 1, test["patient"]) else None
    chapters = [
        _caveats_chapter(cohort, rarer_class_size),
        _models_chapter(candidates, prevalence),
        _explanations_chapter(comparison, candidates, enough),
        _features_chapter(comparison, cohort, enough),
        _anchors_chapter(comparison, candidates),
        _growth_chapter(growth),
        cohort_chapter(cohort),
    ]
    return cohort_report(study, cohort, chapters)


def _cells(table: pd.DataFrame, name: str, form: Callable[..., str] = estimate, scale: float = 1) -> list[str]:
    """The estimate `name` of each row, with its interval, as `form` spells it."""
    return [form(*triple(row, name, scale)) for _, row in table.iterrows()]


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def _by_mean_rank(distribution: pd.DataFrame) -> pd.DataFrame:
    """A distribution over ranks with its rows sorted, the best first, and its ranks counted from 1."""
    mean_rank = distribution @ np.arange(len(distribution))
    return distribution.loc[mean_rank.sort_values().index].rename(columns=lambda rank: int(rank) + 1)


def _caveats_chapter(cohort: Cohort, rarer_class_size: int) -> Chapter:
    findings = []
    if rarer_class_size < FEW_PATIENTS:
        patients = cohort.table["patient"].nunique()
        rounded = round(patients, 1 - len(str(patients)))  # to its first digit
        total = f"{rounded:,}" if rounded == patients else f"About {rounded:,}"
        rarer = privacy.FEW if privacy.is_small(rarer_class_size) else f"only {rarer_class_size}"
        text = (
            f"{total} patients are too few to conclude anything: {rarer} test patients are in the rarer class. "
            "What follows shows that the analysis runs, and no more."
        )
        findings.append(Finding("Too little data", text, warning="too_little_data"))
    if any(UNTIMED in note for note in cohort.notes):
        findings.append(Finding("The label", UNTIMED, warning="leak"))
    return Chapter("Caveats", [], findings)


def _models_chapter(candidates: Candidates, prevalence: float | None) -> Chapter:
    """`prevalence` is None where it would count a small group."""
    table = candidates.performance
    best = table.loc[candidates.best]
    columns = {"Model": table.index, "AUROC": _cells(table, "auroc"), "AUPRC": _cells(table, "auprc")}
    plain_text = (
        f"A test patient with sepsis gets a higher risk than one without in {percent(*triple(best, 'auroc'))} of "
        f"pairs (the AUROC; chance is 50%). A standard model, gradient boosting, reaches "
        f"{percent(*triple(table.loc[BOOSTING], 'auroc'))}."
    )
    text = f"The best network, {candidates.best}, has an AUROC of {estimate(*triple(best, 'auroc'))} on test patients"
    if "crossed" in table:
        three_digits = partial(estimate, digits=3)
        columns |= {
            "AUROC, cross-validated": _cells(table, "crossed", three_digits),
            "Beyond boosting": _cells(table, "gap", three_digits),
        }
        columns["Beyond boosting"][table.index.get_loc(BOOSTING)] = ""
        text += (
            f". Cross-validated it has {estimate(*triple(best, 'crossed'))}, "
            f"and gradient boosting {estimate(*triple(table.loc[BOOSTING], 'crossed'))}."
        )
    else:
        text += f", and gradient boosting {estimate(*triple(table.loc[BOOSTING], 'auroc'))}."
    if prevalence is None:
        class_sizes = f"One class has {privacy.FEW} test patients, so its share is not given."
    else:
        class_sizes = f"{prevalence:.1%} of the test patients have sepsis."
    caption = "Networks in blue, baselines in orange, with 95% intervals. Further right is better; dotted is chance."
    blocks: list[Block] = [
        Text(text),
        Text(
            "Each network is named by its number of hidden layers and its activation. The best is the one with the "
            "lowest validation loss; test rows had no part in that choice. Cross-validation trains every model anew "
            "and tests each patient once, so its intervals are narrower."
        ),
        Picture.of(figures.performance(table, prevalence), caption),
        Table(pd.DataFrame(columns), class_sizes),
    ]
    summary = {"model": {"name": candidates.best, **best}, "models": table.to_dict("index")}
    return Chapter("Models", blocks, [Finding("How good it is", plain_text)], summary)


def _mean_scores_table(comparison: ExplanationComparison) -> pd.DataFrame:
    """Each method's recall, gain and faithfulness over all six networks."""
    overall = comparison.scores[comparison.scores["model"] == ALL_MODELS]
    gains = comparison.gains
    over_own_method = gains[gains["aggregate"].str[1:] == gains["plain"]]  # WSHAP over SHAP, not over IG
    gain_texts = dict(zip(over_own_method["aggregate"], _cells(over_own_method, "recall", scale=100), strict=True))
    return pd.DataFrame(
        {
            "Method": overall["method"],
            "Recall": _cells(overall, "recall", percent),
            "Gain over the plain method (points)": overall["method"].map(gain_texts),
            "Faithfulness (points of risk)": _cells(overall, "faithfulness", scale=100),
        }
    )


def _recall_table(comparison: ExplanationComparison, models: list[str]) -> pd.DataFrame:
    """Recall, with a row a method and a column a network."""
    scores = comparison.scores.assign(text=_cells(comparison.scores, "recall", percent))
    table = scores.pivot(index="method", columns="model", values="text")
    return table.loc[list(METHODS), models].rename_axis("Method").reset_index()


def _explanations_chapter(comparison: ExplanationComparison, candidates: Candidates, enough: bool) -> Chapter:
    answer = verdict(comparison, enough=enough)
    scores = comparison.scores
    overall = scores[scores["model"] == ALL_MODELS]
    m = len(comparison.gold)
    ranks = _by_mean_rank(comparison.method_ranks)
    recall_curves = figures.curves(comparison.by_size, "m", "recall", xlabel="Size of the gold set, m", ylabel="Recall")
    deletion_curves = figures.curves(
        comparison.deletion,
        "deleted",
        "change",
        xlabel="Features removed, in the method's order",
        ylabel="Risk moved",
        decimals=1,
    )
    blocks: list[Block] = [
        Text(answer.text),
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
        Table(_mean_scores_table(comparison), "The mean over the six networks. Higher is better in every column."),
        Table(_recall_table(comparison, list(candidates.models)), "Recall for each network and method."),
        Picture.of(
            recall_curves,
            f"Recall against m for {candidates.best}, with 95% bands. With every feature in the gold set, all methods "
            "reach 100%: what counts is the height above the dotted line.",
        ),
        Picture.of(
            deletion_curves,
            f"Deletion curves for {candidates.best}, with 95% bands. The sooner a curve rises, the more faithful the "
            "method is to the patient's own prediction.",
        ),
        Picture.of(
            figures.shares(ranks, "Rank by recall", "Method", 6.4),
            f"How often each method took each rank for {candidates.best}, in percent of {RESAMPLES:,} resamples of "
            f"{min(RESAMPLE_ROWS, comparison.explained)} test patients. A dark cell on the left is a steady winner.",
        ),
    ]
    if comparison.unsupported:
        count = privacy.count_text(comparison.unsupported)
        unsupported = f"For {count} test patients no past patient has a positive influence."
        blocks.insert(3, Note(f"{unsupported} Their aggregates are empty, and score as a random ranking would."))
    summary = {
        "verdict": {"aggregate": answer.aggregate, "recall": answer.recall, "faithfulness": answer.faithfulness},
        "gold_set": comparison.gold,
        "recall": scores.pivot(index="model", columns="method", values="recall").to_dict("index"),
        "faithfulness": overall.set_index("method")["faithfulness"].to_dict(),
        "ranked_first": ranks[1].to_dict(),
    }
    finding = Finding("Explanations", answer.plain_text)
    return Chapter("Explanations", blocks, [finding], {"explanations": summary})


def _features_chapter(comparison: ExplanationComparison, cohort: Cohort, enough: bool) -> Chapter:
    ranks = _by_mean_rank(comparison.input_ranks)
    leading = list(ranks.index[: len(comparison.gold)])
    text = f"The predictions rest most on {listed(map(_in_words, leading))}."
    if drivers := [name for name, share in cohort.truth.items() if share]:
        text += f" {len(set(drivers) & set(leading))} of the {len(drivers)} true drivers are among them."

    decoys = comparison.decoys
    among = int(decoys["among"].iloc[0])
    decoy_ranks = decoys.groupby("input")["rank"].mean()
    # Where few features matter, one that does not can well be in the upper half.
    too_high = decoy_ranks.min() <= among / 3
    ranked = listed(f"{_in_words(str(name))} ranks {rank:.0f}" for name, rank in decoy_ranks.items())
    conclusion = "too high to trust the order of the inputs" if too_high else "outside the leading third"
    check = f"Added as a check that should not matter, {ranked} of {among} inputs: {conclusion}."
    rank_texts = decoys.assign(text=_cells(decoys, "rank", partial(estimate, digits=1)))
    table = rank_texts.pivot(index="method", columns="input", values="text").loc[list(EXPLAINING_METHODS)]
    blocks: list[Block] = [
        Picture.of(
            figures.shares(ranks, "Rank", "Feature", 9.5),
            "How often each feature took each rank, in percent of such resamples, pooled over the eight methods. "
            "A feature that matters has its dark cells on the left.",
        ),
        Table(
            table.rename_axis("Method").reset_index(),
            f"The mean rank, out of {among}, of features that should not matter, in a network trained with them.",
        ),
    ]
    warns = bool(too_high and enough)
    findings = [
        Finding("What it relies on", text),
        Finding("Meaningless inputs", check, warning="too_little_data" if warns else None, minor=not warns),
    ]
    summary = {"importance": comparison.importance, "decoy_ranks": dict(decoy_ranks)}
    return Chapter("Features", blocks, findings, summary)


def _anchors_chapter(comparison: ExplanationComparison, candidates: Candidates) -> Chapter:
    anchors = comparison.anchors
    columns = {
        "Outcome is not the prediction": _cells(anchors, "contrary", percent),
        "Nearer than this share of past patients": _cells(anchors, "nearness", percent),
        "Different anchors": [f"{count:,}" for count in anchors["distinct"]],
        "WSHAP recall": _cells(anchors, "recall", percent),
        "WSHAP faithfulness": _cells(anchors, "faithfulness", scale=100),
    }
    table = pd.DataFrame(columns, anchors.index + " influence").T.reset_index(names="")
    relative = percent(*triple(anchors.loc["relative"], "nearness"))
    blocks: list[Block] = [
        Text(
            "A patient's anchor is the past patient who most supports the prediction. Raw influence favours those "
            "whom the model fits worst. Relative influence, which this report uses, divides by how much each one "
            "moves the whole model. Its anchors nearly always had the predicted outcome, so their outcomes are "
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
    text = f"The past patient whom a prediction rests on most is, on average, a closer match than {relative} of others."
    return Chapter("Anchor patients", blocks, [Finding("Past patients", text)], {"anchors": anchors.to_dict("index")})


def _growth_chapter(growth: Growth) -> Chapter:
    stages = growth.stages
    if len(stages) < 2:
        return Chapter(
            "As the training set grows", [Note("No smaller training set holds both outcomes and enough patients.")]
        )
    sizes = [f"{int(size):,}" for size in stages.index]
    kept = percent(*triple(stages.iloc[-1], "kept"))
    text = (
        f"With {sizes[0]} past patients to learn from, {percent(*triple(stages.iloc[0], 'uncharted'))} of test "
        f"patients were unlike any of them. With {sizes[-1]}, {percent(*triple(stages.iloc[-1], 'uncharted'))} are."
    )
    commonest_features = growth.consensus.max(axis=1).dropna().nlargest(12).index
    errors = {
        "Training patients": stages.index,
        "Uncharted": _cells(stages, "uncharted", percent),
        "Wrong predictions among them": _cells(stages, "uncharted_error", percent),
        "Wrong predictions among the others": _cells(stages, "charted_error", percent),
    }
    blocks: list[Block] = [
        Text(
            "The best architecture is trained again on the first eighth, quarter and half of the training rows. A "
            "patient is uncharted while their five nearest training patients lie farther away than those of nine in "
            "ten validation patients do with all rows, so about a tenth stay uncharted to the end. "
            f"From {sizes[-2]} to {sizes[-1]} training patients, {kept} of anchors stayed among the most influential."
        ),
        Picture.of(
            figures.growth(stages),
            "With 95% bands. Middle: the share of anchors that are still among the most influential, and of consensus "
            "features (the first of WSHAP) that remain, after the training set has doubled.",
        ),
    ]
    if len(commonest_features):
        consensus = growth.consensus.loc[commonest_features]
        caption = (
            "The percentage of test patients who have each feature among their consensus features. A row that darkens "
            f"to the right is something that the model learns late. A cell that could count {privacy.FEW} patients "
            "is blank."
        )
        blocks.append(Picture.of(figures.shares(consensus, "Training patients", "Feature", 6.4), caption))
    if len(growth.regions):
        caption = (
            "Clusters of patients, named after what sets them apart, with the percentage of their n test patients who "
            "are uncharted. A row that fades to the right is a region that becomes known."
        )
        blocks.append(Picture.of(figures.shares(growth.regions, "Training patients", "Region", 7.5), caption))
    caption = "Unusual patients are often the sicker ones, and are more often flagged for that reason too."
    blocks.append(Details("Wrong predictions in uncharted regions", [Table(pd.DataFrame(errors), caption)]))
    summary = {"growth": stages.to_dict("index")}
    return Chapter("As the training set grows", blocks, [Finding("With more patients", text)], summary)
