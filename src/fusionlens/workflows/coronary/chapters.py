"""The coronary trial's part of the report."""

import pandas as pd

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
_FEW = 10  # reference lesions on one side of the cut


def trial_chapters(trial: Trial, importance: ImportanceAssessment, missing: MissingAssessment) -> list[Chapter]:
    return [verdict_chapter(trial), truth_chapter(trial), published_chapter(trial, importance, missing)]


def verdict_chapter(trial: Trial) -> Chapter:
    settings, performance = trial.settings, trial.performance
    origin = "simulated reference patients" if trial.solved is not None else "patients of your table"
    blocks: list[Block] = [
        Text(
            f"A stenosis is high risk if its fractional flow reserve (FFR), the share of pressure left behind it, is "
            f"below {HIGH_RISK_FFR}. Three estimates of FFR are compared. Geometry is the stenosis diameter over the "
            f"artery's. Normal flow is a pressure-loss formula that assumes {settings.physiology.normal_flow_m_s:g} "
            "m/s for everyone. Patient flow is the same formula with the patient's own flow, as a perfusion scan "
            "would measure it."
        ),
        Note(
            f"The {settings.population:,} simulated patients, {settings.prevalence:.0%} of them high risk, are noisy "
            f"copies of {trial.patients:,} {origin}, with {trial.high_risk:,} high-risk lesions. The intervals rest "
            "on those alone. The answer holds for their range of flows and stenoses, and weighs accuracy, not price "
            "or radiation."
        ),
        Picture.of(
            figures.roc_figure(trial.curves, performance),
            "ROC curves of the three estimates as measurements get noisier. A curve nearer the top left corner is "
            "better. Bands are 95% intervals from resampling reference patients.",
        ),
        Table(
            _performance_table(performance),
            f"Sensitivity and specificity are for calling high risk below {HIGH_RISK_FFR}. That cut does not suit "
            "the geometric ratio, so compare by AUROC, which needs none. Brackets hold 95% intervals.",
        ),
    ]
    verdict = _verdict(trial)
    summary = {
        "answer": verdict.text,
        "reference_patients": trial.patients,
        "high_risk_lesions": trial.high_risk,
        "estimators": performance.to_dict("records"),
    }
    return Chapter(QUESTION, blocks, [verdict], {"cad_ffr": summary})


def truth_chapter(trial: Trial) -> Chapter:
    gap = f"Without noise, the patient-flow formula minus the true FFR averages {estimate(*trial.formula_error, 3)}."
    summary = {"truth": "table", "formula_error": trial.formula_error}
    if trial.solved is None or trial.example is None:
        text = f"The true FFR of the {trial.lesions:,} lesions comes from your table, so no flow was solved. {gap}"
        return Chapter("Where the true FFR comes from", [Text(text)], summary={"reference_ffr": summary})
    solved, flow, physiology = trial.solved, trial.example, trial.settings.physiology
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


def _verdict(trial: Trial) -> Finding:
    """By the gain in AUROC over whichever estimate does better without the scan."""
    rows = trial.performance
    own = rows[rows["estimator"] == "patient flow"].set_index("noise")
    others = rows[rows["estimator"] != "patient flow"]
    rivals = others.loc[others.groupby("noise")["auroc"].idxmax()].set_index("noise")
    noise = trial.settings.noise
    rival, sure = rivals.loc[noise], rivals["gain_low"] > 0
    few = min(trial.high_risk, trial.lesions - trial.high_risk) < _FEW
    if few:
        answer = "Too few reference patients to tell"
    elif sure[noise] or rival["gain_high"] < 0:
        answer = "Yes, in this simulated trial" if sure[noise] else "No, not in this simulated trial"
    else:
        answer = "This simulated trial cannot tell"
    text = (
        f"{answer}: with the patient's own blood flow, AUROC for high risk is {own.at[noise, 'auroc']:.2f} against "
        f"{rival['auroc']:.2f} without, a gain of {estimate(*triple(rival, 'gain'))} at {100 * noise:g}% "
        f"measurement noise, over all {trial.patients:,} reference patients."
    )
    if sure[noise] and not few and not sure.all():
        text += f" At {listed(f'{100 * level:g}%' for level in sure.index[~sure])} noise the gain is uncertain."
    return Finding("Perfusion scan", f"{QUESTION} {text}", warning=few)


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
