"""The core of scoring: from fusion features to a table. It needs no reference rows and draws nothing."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fusionlens.attribution import shapley
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import EncodedCohort
from fusionlens.reliability import Reliability

_WILD = 1e12  # far out of any range, yet finite all through the head
_NO_NUMBER = {"risk_low": 0.0, "risk_high": 1.0, "reliability_low": 0.0, "reliability_high": 1.0}
_WORTHWHILE = 0.001  # the least gain for which a test is named


class Scorer:
    def __init__(self, audited: StoredAudit) -> None:
        self.model, self.reference = audited.model, audited.reference

    @cached_property
    def reliability(self) -> Reliability:
        head, curves = self.model.head, self.model.results.reliability.curves
        if self.reference is None:
            return Reliability.restore(head, curves)
        if curves.score == "umap":  # its map is drawn again from the training rows
            head = self.model.fitted.head(self.reference.sample("train").z)
        return Reliability.restore(head, curves, self.reference.sample("validation"))

    def encode(self, cohort: Cohort) -> EncodedCohort:
        """A value so wild that it overflows puts its own row out of range, and does not stop the others."""
        with np.errstate(over="ignore"):
            features = self.model.fitted.encode(cohort)
        return replace(features, z=np.nan_to_num(features.z, nan=_WILD).clip(-_WILD, _WILD))

    def score(self, cohort: Cohort) -> pd.DataFrame:
        return self.score_features(self.encode(cohort))

    def score_features(self, features: EncodedCohort) -> pd.DataFrame:
        """A row a case; docs/scoring.md explains the columns."""
        head, classes, z, missing = self.model.head, self.model.fitted.classes, features.z, features.missing
        names, rows = list(head.layout.names), features.table.reset_index(drop=True)
        predicted = self.reliability.predict(z, missing=missing).rename(
            columns={"low": "reliability_low", "high": "reliability_high"}
            | {f"risk_{k}": f"risk_of_{name}" for k, name in enumerate(classes)}
        )
        contributions = shapley(head, z, missing=missing, seed=self.model.study.seed)
        gains = self.reliability.gains(z, missing=missing)
        gains = gains[~predicted["out_of_range"].to_numpy()[gains["row"]]]
        # The base rate is all that is known of a row with no input, such as an unreadable file: no number is its own.
        empty = missing.all(1)
        predicted.loc[empty, "out_of_range"] = True
        for column in predicted.filter(regex="^(risk|reliability)"):
            predicted.loc[empty, column] = _NO_NUMBER.get(column, np.nan)
        worthwhile = gains[gains["gain"] >= _WORTHWHILE].groupby("row")["input"]
        return pd.concat(
            [
                rows[["id", "patient"]],
                predicted["prediction"].map(dict(enumerate(classes))),
                predicted.filter(regex="^risk"),
                predicted.filter(regex="^reliability"),
                predicted[["out_of_range", "basis"]],
                pd.DataFrame(
                    {
                        "missing": [", ".join(head.layout.named(pattern)) for pattern in missing],
                        "next_tests": worthwhile.agg(", ".join).astype(str).reindex(rows.index, fill_value=""),
                        "problem": rows["problem"].fillna("") if "problem" in rows else "",
                        "model_output": contributions.prediction,
                    }
                ),
                predicted.filter(["threshold"]),
                contributions.values.set_axis(rows.index).add_prefix("contribution_"),
                *(_wide(gains, column, rows.index, names) for column in ("gain", "low", "high")),
            ],
            axis=1,
        )


def _wide(gains: pd.DataFrame, column: str, rows: pd.Index, inputs: list[str]) -> pd.DataFrame:
    """A column for every input, so that the table's columns do not depend on who is in it."""
    wide = gains.pivot(index="row", columns="input", values=column).reindex(index=rows, columns=inputs).astype(float)
    return wide.add_prefix("gain_" if column == "gain" else f"{column}_gain_")
