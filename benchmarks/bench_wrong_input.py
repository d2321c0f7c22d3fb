"""How much wrong input is flagged or marked on real data, and how much right input."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Result
from benchmarks.wrong_inputs import DEVELOPMENT, KEPT_ASIDE, Trial, changed_tables, wrong_pictures
from fusionlens.scoring import Scorer
from fusionlens.scoring.shifts import batch_shifts

BATCH = 500  # rows of a changed table
_RIGHT_BATCHES = (3, 10, 30, 100)  # patients; and all of them
_DRAWS = 20
_FEWEST_IN_A_CATEGORY = 50  # rows, among which one flagged row is 2%. Smaller categories are pooled


def main() -> Iterator[Result]:
    if "FUSIONLENS_TEST_DATA" not in os.environ:
        yield Result("Wrong input", "skipped: FUSIONLENS_TEST_DATA is not set")
        return
    with TemporaryDirectory() as work:
        for part, trials in (("development", DEVELOPMENT), ("kept aside", KEPT_ASIDE)):
            for name, make in trials.items():
                data = Path(os.environ["FUSIONLENS_TEST_DATA"])
                yield from results(f"{name} ({part})", make(data, Path(work)), data)


def results(title: str, trial: Trial, data: Path) -> Iterator[Result]:
    scorer = Scorer(trial.audit())
    encoded = scorer.encode(trial.new)
    flagged = scorer.predict(encoded)[0]["out_of_range"]
    category, worst = _worst_category(flagged, trial)
    measured = (
        f"{flagged.mean():.1%} of {len(flagged):,}; at most {worst['mean']:.1%} of {worst['size']:.0f} ({category})"
    )
    yield Result(f"{title}: right rows flagged", measured, "2% in every category", worst["mean"] <= 0.02)

    rng = np.random.default_rng(0)
    patients = trial.new.table["patient"]
    batches = [rng.choice(patients.unique(), size, False) for size in _RIGHT_BATCHES for _ in range(_DRAWS)]
    batches.append(patients.unique())
    shifts = [batch_shifts(scorer.model, encoded.take(np.flatnonzero(patients.isin(batch)))) for batch in batches]
    marked = np.mean([table["shifted"].any() for table in shifts])
    yield Result(f"{title}: right batches marked", f"{marked:.1%} of {len(batches)}", "5%", marked <= 0.05)

    if trial.new.pixels:
        (name,) = trial.new.pixels
        caught = {
            sort: scorer.predict(scorer.encode(wrong))[0]["out_of_range"].mean()
            for sort, wrong in wrong_pictures(trial.new, name, data)
        }
        yield _caught(f"{title}: wrong pictures flagged, each on its own", caught)
    else:
        yield _caught(f"{title}: changed rows flagged or marked", _changes_caught(scorer, trial))


def _changes_caught(scorer: Scorer, trial: Trial) -> dict[str, float]:
    """For each sort of change, the share of changed rows that are caught, as a mean over the inputs."""
    shares = defaultdict(list)
    for sort, changed, differs in changed_tables(trial.new.take(np.arange(min(BATCH, len(trial.new))))):
        if differs.any():
            encoded = scorer.encode(changed)
            is_marked = batch_shifts(scorer.model, encoded)["shifted"].any()
            shares[sort].append(is_marked or scorer.predict(encoded)[0]["out_of_range"][differs].mean())
    return {sort: float(np.mean(values)) for sort, values in shares.items()}


def _caught(what: str, shares: dict[str, float]) -> Result:
    measured = ", ".join(f"{sort} {share:.0%}" for sort, share in shares.items())
    return Result(what, measured, "90% of each", min(shares.values()) >= 0.9)


def _worst_category(flagged: pd.Series, trial: Trial) -> tuple[str, pd.Series]:
    """The category with the largest `mean` of flagged rows, and its `size`."""
    by_category = []
    for column in trial.categories:
        values = f"{column} " + trial.new.table[column].astype("str").fillna("absent")
        values = values.mask(values.map(values.value_counts()) < _FEWEST_IN_A_CATEGORY, f"any rare {column}")
        by_category.append(flagged.groupby(values).agg(["mean", "size"]))
    table = pd.concat(by_category).query(f"size >= {_FEWEST_IN_A_CATEGORY}")
    return table["mean"].idxmax(), table.loc[table["mean"].idxmax()]
