"""The coronary trial's part of the report."""

import pandas as pd

from fusionlens import privacy
from fusionlens.attribution import ImportanceAssessment
from fusionlens.missing import MissingAssessment
from fusionlens.report import Block, Chapter, Details, Finding, Note, Picture, Table, Text
from fusionlens.report.wording import estimate, listed, percent, triple
from fusionlens.simulation.coronary.estimators import ffr_patient_flow
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR
from fusionlens.workflows.coronary import figures
from fusionlens.workflows.coronary.published import published_chapter
from fusionlens.workflows.coronary.trial import Trial

QUESTION = "Is a perfusion scan worth it?"
_TOPIC = "Perfusion scan"
_TOO_FEW = "Too few reference patients to tell"
_SMALL_CLASS = f"{privacy.FEW} patients of your table are on one side of FFR {HIGH_RISK_FFR}"
_FEW_LESIONS = 10  # with fewer on one side of the threshold, the trial gives no answer


def trial_chapters(trial: Trial, importance: ImportanceAssessment, missing: MissingAssessment) -> list[Chapter]:
    """The chapters that go before the audit of the trial's network, whose `importance` and `missing` these are."""
    return [verdict_chapter(trial), truth_chapter(trial), published_chapter(trial, importance, missing)]


def verdict_chapter(trial: Trial) -> Chapter:
    """The answer to the trial's question, with the ROC curves and metrics behind it."""
    settings = trial.settings
    introduction = Text(
        f"A stenosis is high risk if its fractional flow reserve (FFR), the share of pressure left behind it, is "
        f"below {HIGH_RISK_FFR}. Three estimates of FFR are compared. Geometry is the stenosis diameter over the "
        f"artery's. Normal flow is a pressure-loss formula that assumes {settings.physiology.normal_flow_m_s:g} "
        "m/s for everyone. Patient flow is the same formula with the patient's own flow, as a perfusion scan "
        "would measure it."
    )
    if trial.high_risk is None:
        verdict = Finding(_TOPIC, f"{QUESTION} {_TOO_FEW}: {_SMALL_CLASS}.", warning="too_little_data")
        blocks: list[Block] = [introduction, Note(f"No curves or metrics are shown, as {_SMALL_CLASS}.")]
    else:
        verdict = _verdict(trial, trial.high_risk)
        blocks = [introduction, *_evidence(trial)]
    summary = {
        "answer": verdict.text,
        "reference_patients": trial.patients,
        "high_risk_lesions": trial.high_risk,
        "estimators": trial.performance.to_dict("records"),
    }
    return Chapter(QUESTION, blocks, [verdict], {"cad_ffr": summary})


def _evidence(trial: Trial) -> list[Block]:
    settings = trial.settings
    origin = "simulated reference patients" if trial.solved is not None else "patients of your table"
    return [
        Note(
            f"The {settings.population:,} simulated patients, {settings.prevalence:.0%} of them high risk, are noisy "
            f"copies of {trial.patients:,} {origin}, with {trial.high_risk:,} high-risk lesions. The intervals rest "
            "on those alone. The answer holds for their range of flows and stenoses, and weighs accuracy, not price "
            "or radiation."
        ),
        Picture.of(
            figures.roc_figure(trial.curves, trial.performance),
            "ROC curves of the three estimates as measurements get noisier. A curve nearer the top left corner is "
            "better. Bands are 95% intervals from resampling reference patients.",
        ),
        Table(
            _performance_table(trial.performance),
            f"Sensitivity and specificity are for calling high risk below {HIGH_RISK_FFR}. That cut does not suit "
            "the geometric ratio, so compare by AUROC, which needs none. Brackets hold 95% intervals.",
        ),
    ]


def truth_chapter(trial: Trial) -> Chapter:
    """Where the true FFR comes from. Single lesions are shown only if they are simulated."""
    gap = f"Without noise, the patient-flow formula minus the true FFR averages {estimate(*trial.formula_error, 3)}."
    summary = {"truth": "table", "formula_error": trial.formula_error}
    if trial.solved is None or trial.example is None:
        text = f"The true FFR of the {trial.lesions:,} lesions comes from your table, so no flow was solved. {gap}"
        return Chapter("Where the true FFR comes from", [Text(text)], summary={"reference_ffr": summary})
    solved = trial.solved
    flow = trial.example
    physiology = trial.settings.physiology
    formula = ffr_patient_flow(**vars(flow.case), physiology=physiology)
    blocks: list[Block] = [
        Text(
            "Each reference patient's FFR comes from computational fluid dynamics (CFD): a steady, axisymmetric "
            f"solution of the Navier-Stokes equations. It runs from {solved['ffr'].min():.2f} to "
            f"{solved['ffr'].max():.2f}, and mass is conserved within {solved['mass_error'].max():.2%} in every "
            f"cross-section. {gap} The figures show the case nearest to the cut: {flow.case}."
        ),
        Picture.of(
            figures.velocity_figure(flow),
            "Simulated blood flows from left to right, and brighter is faster. The plug is grey. Inside the white "
            "lines it flows backwards. The radius is stretched.",
        ),
        Picture.of(
            figures.pressure_figure(flow, physiology),
            f"Pressure along the artery. CFD gives FFR {flow.ffr:.3f} and the formula {formula:.3f}. Dots mark the "
            "formula's proximal and distal pressures. In CFD some pressure returns as the jet slows, and FFR is "
            "taken after that.",
        ),
        Picture.of(
            figures.profile_figure(flow),
            "Velocity across the artery. The parabola at the inlet becomes a jet, and is back by the outlet.",
        ),
        Picture.of(
            figures.agreement_figure(solved),
            "Each mark is a simulated reference patient, without noise. Above the diagonal the formula is too "
            "hopeful; in the top left box it misses a high risk.",
        ),
        Details(
            "Settings and reference patients",
            [
                Table(_settings_table(trial), "What all patients share."),
                Table(_cases_table(solved), "Simulated cases."),
            ],
        ),
    ]
    summary |= {"truth": "cfd", "range": [solved["ffr"].min(), solved["ffr"].max()]}
    summary |= {"mass_error": solved["mass_error"].max()}
    return Chapter("Where the true FFR comes from", blocks, summary={"reference_ffr": summary})


def _verdict(trial: Trial, high_risk: int) -> Finding:
    """Answer by the gain in AUROC over whichever estimate does better without the scan."""
    performance = trial.performance
    needs_scan = performance["estimator"] == "patient flow"
    with_scan = performance[needs_scan].set_index("noise")
    without_scan = performance[~needs_scan]
    rivals = without_scan.loc[without_scan.groupby("noise")["auroc"].idxmax()].set_index("noise")
    gain_is_clear = rivals["gain_low"] > 0
    noise = trial.settings.noise
    rival = rivals.loc[noise]
    too_few = min(high_risk, trial.lesions - high_risk) < _FEW_LESIONS
    if too_few:
        answer = _TOO_FEW
    elif gain_is_clear[noise]:
        answer = "Yes, in this simulated trial"
    elif rival["gain_high"] < 0:
        answer = "No, not in this simulated trial"
    else:
        answer = "This simulated trial cannot tell"
    text = (
        f"{answer}: with the patient's own blood flow, AUROC for high risk is {with_scan.at[noise, 'auroc']:.2f} "
        f"against {rival['auroc']:.2f} without, a gain of {estimate(*triple(rival, 'gain'))} at {100 * noise:g}% "
        f"measurement noise, over all {trial.patients:,} reference patients."
    )
    uncertain_levels = [f"{100 * level:g}%" for level in rivals.index[~gain_is_clear]]
    if gain_is_clear[noise] and uncertain_levels and not too_few:
        text += f" At {listed(uncertain_levels)} noise the gain is uncertain."
    return Finding(_TOPIC, f"{QUESTION} {text}", warning="too_little_data" if too_few else None)


def _performance_table(performance: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Noise": f"{100 * row['noise']:g}%",
            "Estimate": row["estimator"],
            "AUROC": estimate(*triple(row, "auroc")),
            "Gain from patient flow": None if row["estimator"] == "patient flow" else estimate(*triple(row, "gain")),
            "Sensitivity": percent(*triple(row, "sensitivity")),
            "Specificity": percent(*triple(row, "specificity")),
        }
        for _, row in performance.iterrows()
    )


def _settings_table(trial: Trial) -> pd.DataFrame:
    physiology = trial.settings.physiology
    values = {
        "Density of blood": f"{physiology.density_kg_m3:g} kg/m³",
        "Viscosity of blood": f"{physiology.viscosity_pa_s:g} Pa s",
        "Aortic pressure": f"{physiology.aortic_pressure_mmhg:g} mmHg",
        "Artery diameter": f"{trial.settings.artery_diameter_mm:g} mm",
        "Length before the stenosis": f"{physiology.upstream_length_mm:g} mm",
    }
    return pd.DataFrame(values.items(), columns=["Setting", "Value"])


def _cases_table(solved: pd.DataFrame) -> pd.DataFrame:
    names = {
        "flow": "Flow (m/s)",
        "stenosis_diameter": "Stenosis diameter (mm)",
        "stenosis_length": "Length (mm)",
        "ffr": "FFR, CFD",
        "formula": "FFR, formula",
    }
    return solved[list(names)].rename(columns=names)
