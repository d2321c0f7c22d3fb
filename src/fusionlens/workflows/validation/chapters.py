"""The report of `validate_importance`: counterparts of figure 4.3 and tables 4.2 to 4.5 of Azmat (2023)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusionlens.attribution import DEFAULT, PUBLISHED, agreement
from fusionlens.auditing.chapters.importance import METHOD_NAMES, agreement_tables
from fusionlens.plotting import COLOURS, figure
from fusionlens.report import Block, Chapter, Details, Finding, Picture, Report, Table, Text
from fusionlens.report.wording import estimate
from fusionlens.simulation.known_importance import INPUTS, PROBLEMS
from fusionlens.stats.estimates import Z
from fusionlens.stats.resampling import interval
from fusionlens.study import ImageInput, Study
from fusionlens.workflows.validation.problems import IDEAL, LISTED, VARIANTS, Solved, Validation, errors, rmse

# Table 4.4 of the dissertation: the mean error in percent, and the RMSE.
PUBLISHED_ERRORS = {
    "gradient": (7.47, 0.122),
    "permutation": (3.00, 0.088),
    "lime": (8.83, 0.135),
    "shap": (5.23, 0.100),
    "average": (5.35, 0.084),
}

_SHOWN = (DEFAULT, *PUBLISHED, "average")
_NAMES = {
    **METHOD_NAMES,
    **{f"{name}_by_input": f"{title}, whole inputs" for name, title in METHOD_NAMES.items()},
    DEFAULT: "Reliance (default)",
    IDEAL: "Reliance, on the true function",
}


def validation_report(study: Study, validation: Validation) -> Report:
    solved = validation.solved
    judged = validation.among(LISTED) or solved
    chapters = [_error_chapter(solved, judged), _agreement_chapter(solved), _problem_chapter(study, validation)]
    subtitle = f"{len(solved)} simulated problems of {validation.rows:,} rows each. {validation.images}"
    return Report("Importance methods against known truth", chapters, subtitle, simulated=True)


def _error_chapter(solved: list[Solved], judged: list[Solved]) -> Chapter:
    variants, span = [*VARIANTS, IDEAL], _span(judged)
    found = {name: _around(rmse(judged, name)) for name in variants}
    overall = pd.DataFrame(
        {
            "Method": [_NAMES[name] for name in variants],
            "RMSE": [estimate(*found[name], 3) for name in variants],
            "Published RMSE": [PUBLISHED_ERRORS.get(name, (np.nan, np.nan))[1] for name in variants],
        }
    )
    points = pd.DataFrame([100 * np.abs(errors(judged, name)[0]).mean(0) for name in variants], columns=list(INPUTS))
    points = points.assign(Mean=points.mean(axis=1))
    points["Published mean"] = [PUBLISHED_ERRORS.get(name, (np.nan,))[0] for name in variants]
    points = points.map("{:.1f}".format, na_action="ignore")
    points.insert(0, "Method", overall["Method"])
    each = {name: {one.problem: float(rmse([one], name)[0]) for one in solved} for name in variants}
    by_problem = pd.DataFrame(each)[[*_SHOWN, IDEAL]].rename(columns=_NAMES).reset_index(names="Problem")
    blocks: list[Block] = [
        Picture.of(
            _truth_figure(solved),
            "A panel for each problem. Grey bars are the true shares, and marks are the methods' estimates with 95% "
            "intervals. The nearer a mark is to the top of its bar, the better.",
        ),
        Table(
            overall,
            f"Root mean squared error of the shares over {span}; lower is better. Intervals resample the test rows, "
            "not the training. The published figures come from another simulation, so compare within a column.",
        ),
        Text(
            "The truth is a sum of gradients over the teacher's features, which the classifier never sees. Where "
            "those features are correlated, equal gradients move the label unequally, and no method that is blind to "
            "the encoding can tell. The last line shows the error that this alone causes."
        ),
        Table(by_problem, "RMSE in each problem."),
        Details(
            "Error for each input",
            [
                Table(
                    points,
                    f"Mean absolute error over {span}, in points. The dissertation calls its own a relative error.",
                )
            ],
        ),
    ]
    ours, average, floor = (estimate(*found[name], 3) for name in (DEFAULT, "average", IDEAL))
    best = min(PUBLISHED, key=lambda name: found[name][0])
    findings = [
        Finding(
            "Error",
            f"Over {span}, the default method misses the true shares by an RMSE of {ours}. The published average "
            f"misses by {average}, and the best single published method, {_NAMES[best]}, by {found[best][0]:.3f}.",
        ),
        Finding("The limit", f"On the true decision functions, in place of trained models, the default gets {floor}."),
    ]
    summary = {
        "rmse": {name: found[name][0] for name in variants},
        "rmse_by_problem": each,
        "published_rmse": {name: pair[1] for name, pair in PUBLISHED_ERRORS.items()},
    }
    return Chapter("Truth against estimate", blocks, findings, summary)


def _agreement_chapter(solved: list[Solved]) -> Chapter:
    cosine, distance = agreement(
        pd.DataFrame({n: np.concatenate([one.shares[n][0] for one in solved]) for n in _SHOWN})
    )
    pairs = cosine.loc[list(PUBLISHED), list(PUBLISHED)].to_numpy()[np.triu_indices(len(PUBLISHED), 1)]
    text = (
        f"The four published methods agree with each other at cosine similarities of {pairs.min():.2f} to "
        f"{pairs.max():.2f} (published: 0.94 to 0.99). Agreement is not accuracy: they can share an error."
    )
    blocks = [
        Text(f"Over {_span(solved)}. The published differences run from 0.04 to 0.15."),
        *agreement_tables(cosine, distance),
    ]
    summary = {"agreement": {"cosine": cosine.to_dict(), "rmse": distance.to_dict()}}
    return Chapter("Agreement between methods", blocks, [Finding("Agreement", text)], summary)


def _problem_chapter(study: Study, validation: Validation) -> Chapter:
    solved = validation.solved
    problems = pd.DataFrame(
        {
            "Problem": [one.problem for one in solved],
            "Decision function": [PROBLEMS[one.problem].formula for one in solved],
            "True shares": [", ".join(f"{share:.2f}" for share in one.truth) for one in solved],
            "Test accuracy": [estimate(*one.accuracy) for one in solved],
        }
    )
    encoders = pd.DataFrame(
        [
            (name, f"{spec.size} px image", spec.encoder, spec.width)
            if isinstance(spec := study.inputs[name], ImageInput)
            else (name, f"{name} Gaussians", "standard scaling", len(spec.fields(name)))
            for name in INPUTS
        ],
        columns=["Input", "What it is", "Encoder", "Fusion columns"],
    )
    accuracies = [one.accuracy[0] for one in solved]
    text = f"Test accuracies run from {min(accuracies):.2f} to {max(accuracies):.2f} (published: 0.90 to 0.99)."
    blocks: list[Block] = [
        Table(
            problems,
            f"Z1 to Z4 are the teacher's features of {', '.join(INPUTS)}, and |Z| sums their absolute values. "
            f"Methods and accuracy are measured on {validation.test_rows:,} test rows.",
        ),
        Table(encoders, "The classifier's inputs."),
    ]
    # As in every summary, `model` and `importance` describe one model: that of the study's own problem.
    own = next((one for one in solved if one.problem == (study.data.model_extra or {}).get("problem")), solved[0])
    summary = {
        "cohort": {"rows": validation.rows, "patients": validation.rows},
        "model": {"problem": own.problem, "auroc": own.auroc, "accuracy": own.accuracy[0]},
        "importance": dict(zip(INPUTS, own.shares[DEFAULT][0], strict=True)),
        "problems": {
            one.problem: {
                "accuracy": one.accuracy[0],
                "truth": dict(zip(INPUTS, one.truth, strict=True)),
                "shares": {name: dict(zip(INPUTS, found[0], strict=True)) for name, found in one.shares.items()},
            }
            for one in solved
        },
    }
    return Chapter("The problems", blocks, [Finding("Models", text)], summary)


def _truth_figure(solved: list[Solved]) -> Figure:
    lines, places = -(-len(solved) // 2), np.arange(len(INPUTS))
    with figure(lines, 2, size=(8.4, 0.7 + 1.8 * lines), sharey=True, squeeze=False) as (fig, axes):
        for ax, one in zip(axes.flat, solved, strict=False):
            ax.bar(places, one.truth, 0.84, color="0.86", label="Truth")
            shifts = np.linspace(-0.32, 0.32, len(_SHOWN))
            for name, shift, colour, marker in zip(_SHOWN, shifts, COLOURS, "os^vDP", strict=False):
                share, low, high = interval(one.shares[name])
                ax.vlines(places + shift, low, high, color=colour, linewidth=1)
                ax.plot(places + shift, share, marker, color=colour, markersize=4, clip_on=False, label=_NAMES[name])
            ax.set(
                title=f"{one.problem}: {PROBLEMS[one.problem].formula}", xticks=places, xticklabels=INPUTS, ylim=(0, 1)
            )
        for ax in axes[:, 0]:
            ax.set_ylabel("Share")
        for ax in axes.flat[len(solved) :]:
            ax.set_visible(False)
        fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="upper center", ncols=7, columnspacing=1)
        fig.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.35 / fig.get_figheight()))
    return fig


def _around(resampled: np.ndarray) -> tuple[float, float, float]:
    """Resampling adds noise, which inflates an RMSE, so the interval is centred on the estimate."""
    value, margin = float(resampled[0]), Z * float(resampled[1:].std())
    return value, max(value - margin, 0), value + margin


def _span(solved: list[Solved]) -> str:
    numbers = [one.problem for one in solved]
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"problems {numbers[0]} to {numbers[-1]}"
    return "problem" + "s" * (len(numbers) > 1) + " " + ", ".join(map(str, numbers))
