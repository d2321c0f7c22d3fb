"""The core of scoring: from fusion features to a table. It needs no reference rows and draws nothing."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from fusionlens.attribution import shapley
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.head import FusionHead
from fusionlens.models import EncodedCohort
from fusionlens.models.encoded import WILD
from fusionlens.reliability import Reliability

_NO_NUMBER = {"risk_low": 0.0, "risk_high": 1.0, "reliability_low": 0.0, "reliability_high": 1.0}
_WORTHWHILE = 0.001  # the least gain for which a test is named
_GAIN_PREFIXES = {"gain": "gain_", "low": "low_gain_", "high": "high_gain_"}


class Scorer:
    """A stored audit's model and curves, ready for new rows."""

    def __init__(self, audit: StoredAudit) -> None:
        self.model = audit.model
        self.reference = audit.reference
        self.model_id = audit.model_id

    @cached_property
    def reliability(self) -> Reliability:
        head = self.model.head
        curves = self.model.results.reliability.curves
        if self.reference is None:
            return Reliability.restore(head, curves)
        if curves.score == "umap":  # its map is drawn again from the training rows
            with_rows = cast(FusionHead, self.model.fitted.head(self.reference.sample("train").z))
            head = with_rows.with_moments(cast(FusionHead, head).moments)
        return Reliability.restore(head, curves, self.reference.sample("validation"))

    def encode(self, cohort: Cohort) -> EncodedCohort:
        """A value so wild that it overflows puts its own row out of range, and does not stop the others."""
        with np.errstate(over="ignore"):
            encoded = self.model.fitted.encode(cohort)
        return replace(encoded, z=np.nan_to_num(encoded.z, nan=WILD).clip(-WILD, WILD))

    def score(self, cohort: Cohort) -> pd.DataFrame:
        """A row a case; docs/scoring.md explains the columns."""
        return self.score_encoded(self.encode(cohort))

    def score_encoded(self, encoded: EncodedCohort) -> pd.DataFrame:
        """`score` for rows that `encode` gave."""
        head = self.model.head
        rows = encoded.table.reset_index(drop=True)
        predicted = self._predicted(encoded)
        contributions = shapley(head, encoded.features, missing=encoded.missing, seed=self.model.study.seed)

        gains = self.reliability.gains(encoded.features, missing=encoded.missing)
        gains = gains[~predicted["out_of_range"].to_numpy()[gains["row"]]]
        next_tests = gains[gains["gain"] >= _WORTHWHILE].groupby("row")["input"].agg(", ".join)

        # The base rate is all that is known of a row with no input, such as an unreadable file: no number is its own.
        empty = encoded.missing.all(1)
        predicted.loc[empty, "out_of_range"] = True
        for column in predicted.filter(regex="^(risk|reliability)"):
            predicted.loc[empty, column] = _NO_NUMBER.get(column, np.nan)

        particulars = {
            "missing": [", ".join(head.layout.named(pattern)) for pattern in encoded.missing],
            "next_tests": next_tests.astype(str).reindex(rows.index, fill_value=""),
            "problem": rows["problem"].fillna("") if "problem" in rows else "",
            "model_output": contributions.prediction,
        }
        parts = [
            rows[["id", "patient"]],
            predicted["prediction"].map(dict(enumerate(self.model.fitted.classes))),
            predicted.filter(regex="^risk"),
            predicted.filter(regex="^reliability"),
            predicted[["out_of_range", "basis"]],
            pd.DataFrame(particulars),
            predicted.filter(["threshold"]),
            contributions.values.set_axis(rows.index).add_prefix("contribution_"),
            *(_by_input(gains, column, rows.index, head.layout.names) for column in _GAIN_PREFIXES),
        ]
        return pd.concat(parts, axis=1).assign(model=self.model_id)

    def _predicted(self, encoded: EncodedCohort) -> pd.DataFrame:
        names = {"low": "reliability_low", "high": "reliability_high"}
        names |= {f"risk_{label}": f"risk_of_{name}" for label, name in enumerate(self.model.fitted.classes)}
        return self.reliability.predict(encoded.features, missing=encoded.missing).rename(columns=names)


def _by_input(gains: pd.DataFrame, column: str, rows: pd.Index, inputs: tuple[str, ...]) -> pd.DataFrame:
    """One of the columns of `gains` for every input, so that the table's columns do not depend on who is in it."""
    wide = gains.pivot(index="row", columns="input", values=column).reindex(index=rows, columns=list(inputs))
    return wide.astype(float).add_prefix(_GAIN_PREFIXES[column])
