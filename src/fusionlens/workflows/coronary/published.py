"""The trial's results beside those of Azmat's dissertation (2023, chapter 3)."""

import pandas as pd

from fusionlens.attribution import ImportanceAssessment
from fusionlens.auditing.questions.importance import METHOD_NAMES
from fusionlens.missing import MissingAssessment
from fusionlens.report import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, estimate, percent
from fusionlens.workflows.coronary.figures import published_figure
from fusionlens.workflows.coronary.trial import Trial

# What the dissertation reports
AUROC = 0.98
ORDER = ("patient flow", "normal flow", "geometry")
IMPORTANCE = {
    "flow": 0.451,
    "percent_stenosis": 0.291,
    "stenosis_length": 0.159,
    "stenosis_diameter": 0.065,
    "artery_diameter": 0.034,
}
# Cosine similarity and RMSE, from table 3.6.
AGREEMENT = {
    ("gradient", "permutation"): (0.99, 0.03),
    ("gradient", "lime"): (0.97, 0.07),
    ("gradient", "shap"): (1.00, 0.02),
    ("gradient", "average"): (1.00, 0.02),
    ("permutation", "lime"): (0.98, 0.06),
    ("permutation", "shap"): (1.00, 0.02),
    ("permutation", "average"): (1.00, 0.02),
    ("lime", "shap"): (0.98, 0.05),
    ("lime", "average"): (0.99, 0.04),
    ("shap", "average"): (1.00, 0.01),
}


def published_chapter(trial: Trial, importance: ImportanceAssessment, missing: MissingAssessment) -> Chapter:
    """The estimators' order, the network's AUROC and its inputs' importance, here and as published."""
    columns = {
        "share": importance.shares["average"],
        "low": importance.low["average"],
        "high": importance.high["average"],
    }
    ours = pd.DataFrame(columns).sort_values("share")[::-1]
    published = pd.Series(IMPORTANCE)
    caption = (
        "Bars are the published method run on our network, with 95% intervals. Diamonds are the dissertation's shares."
    )
    if trial.solved is not None and "artery_diameter" in ours.index:
        caption += (
            " Every simulated artery has the same diameter, so its measurement is pure noise. At best it "
            "helps the network to undo that noise in percent stenosis."
        )
    blocks: list[Block] = [
        Text(
            "This trial repeats chapter 3 of Azmat's 2023 dissertation, which does not give its stenoses or the noise "
            "that its network saw. Both decide the results, so they need not match. Here all copies of a reference "
            "patient stay in one split, so the network is judged only on stenoses and flows in new combinations."
        ),
        Table(_headlines(trial, missing, ours), f"At {100 * trial.settings.noise:g}% measurement noise."),
        Picture.of(published_figure(ours, published), caption),
        Table(
            pd.DataFrame(
                {
                    "Input": ours.index,
                    "Here": [estimate(share, low, high, 3) for share, low, high in ours.to_numpy()],
                    "Published": published[ours.index].to_numpy(),
                }
            ),
            "Share of importance: the average of permutation, gradient, LIME and SHAP.",
        ),
        Table(_agreement(importance), "Agreement between methods: full agreement is a cosine of 1 and an RMSE of 0."),
    ]
    summary = {"importance_here": ours["share"].to_dict(), "importance": IMPORTANCE, "auroc": AUROC}
    top = ours.index[0]
    finding = Finding(
        "The network",
        "A network was trained on some of the trial's patients, and judged on the others. By the published "
        f"method {top} has the largest share, {percent(*ours.loc[top])}; "
        f"the dissertation gives it {IMPORTANCE[top]:.0%}.",
    )
    return Chapter("Beside the published trial", blocks, [finding], {"published": summary})


def _headlines(trial: Trial, missing: MissingAssessment, shares: pd.DataFrame) -> pd.DataFrame:
    test_aurocs = dict(zip(missing.test.table["missing"], cells(missing.test.table, "auroc"), strict=True))
    lines = [
        ("Estimates of FFR, best first", _estimators_in_order(trial), ", ".join(ORDER)),
        ("AUROC of the network on test patients", test_aurocs[()], f"{AUROC}"),
        ("The same without the flow", test_aurocs.get(("flow",)), None),
        ("Most important input", shares.index[0], next(iter(IMPORTANCE))),
    ]
    return pd.DataFrame(lines, columns=["Result", "Here", "Published"])


def _estimators_in_order(trial: Trial) -> str | None:
    """Their names by falling AUROC at the study's own noise; None where the trial withholds its metrics."""
    if trial.performance.empty:
        return None
    estimators = trial.performance[trial.performance["noise"] == trial.settings.noise]
    return ", ".join(estimators.sort_values("auroc", ascending=False)["estimator"])


def _agreement(importance: ImportanceAssessment) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Methods": " and ".join(METHOD_NAMES[method] for method in pair),
            "Cosine here": f"{importance.cosine.at[pair]:.2f}",
            "Cosine published": f"{cosine:.2f}",
            "RMSE here": f"{importance.rmse.at[pair]:.2f}",
            "RMSE published": f"{rmse:.2f}",
        }
        for pair, (cosine, rmse) in AGREEMENT.items()
    )
