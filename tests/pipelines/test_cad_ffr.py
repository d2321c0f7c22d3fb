import numpy as np
import pandas as pd
import pytest

from fusionlens.simulation.coronary import ffr_patient_flow
from fusionlens.simulation.coronary.source import INPUTS
from tests.browser import read_pages


def test_own_results_lead_to_the_answer_and_an_audit_that_finds_the_flow(kedro, tmp_path):
    rng = np.random.default_rng(0)
    flow, narrow = rng.uniform(0.02, 0.25, 150), rng.uniform(1.2, 1.4, 150)
    ffr = ffr_patient_flow(flow, narrow, np.full(150, 4.6), np.full(150, 10.0)).clip(0.2)
    results = {"flow": flow, "stenosis_diameter": narrow, "artery_diameter": 4.6, "stenosis_length": 10, "ffr": ffr}
    pd.DataFrame(results).assign(patient=[f"mrn-{n}" for n in range(150)]).to_csv(tmp_path / "own.csv", index=False)

    settings = {"data": {"population": 1500}, "training": {"max_epochs": 10, "learning_rate": 0.01}}
    run = kedro("cad_ffr", source=tmp_path / "own.csv", **settings)
    summary = run.summary
    assert (run.data / "08_reporting" / "cad" / "cad_ffr" / "report.html").read_text() == run.html
    assert "worth it? Yes" in summary["findings"][len(summary["warnings"])]
    assert (summary["cohort"]["rows"], summary["cohort"]["patients"]) == (1500, 150)
    assert summary["model"]["auroc"] > 0.9
    assert set(summary["importance"]) == set(INPUTS)
    here = summary["published"]["importance_here"]
    assert here == pytest.approx(summary["importance_details"]["by_method"]["average"])
    assert max(here, key=here.get) == "flow"
    assert "mrn-" not in run.html + run.output + str(summary)
    assert all("not a medical device" in text for text in read_pages(run.report))
