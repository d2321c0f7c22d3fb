import pandas as pd

import fusionlens as fl


def test_settings_say_how_these_patients_differ_from_the_studys(released):
    cases = pd.read_csv(released / "today/cases.csv")
    cases[:40].to_csv(released / "today/ward.csv", index=False)
    settings = {"data": {"table": "ward.csv"}}
    assert len(fl.score("clinic", "today", settings=settings).table) == 40
    assert fl.evaluate("clinic", "today", settings=settings).summary["judged"]["rows"] == 40
