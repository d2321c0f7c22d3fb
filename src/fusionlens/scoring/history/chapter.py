"""The chapter of `score`'s report on all batches so far."""

from collections.abc import Collection, Sequence
from math import isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.period_figures import WITHHELD, Panel, periods_figure, shifts_blocks
from fusionlens.auditing.stored import StoredAudit
from fusionlens.performance.change_points import Triple
from fusionlens.performance.trends import LEAST_SHARE
from fusionlens.report import Block, Chapter, Details, Finding, Picture, Table, Text
from fusionlens.report.wording import listed, percent, triple
from fusionlens.scoring.changes import audited_flag_rate, share_with_interval
from fusionlens.scoring.history.drift import Drift, Watch, watch
from fusionlens.scoring.history.entries import SIDES, distinct_patients
from fusionlens.scoring.history.pools import Pool, by_period, shown_entries
from fusionlens.stats.sample_size import more_patients, patients_to_narrow

TITLE = "All batches so far"
_HEADINGS = {
    "flag_rate": "Flagged",
    "mean_risk": "Mean risk",
    "incomplete": "Lacking an input",
    "out_of_range": "Out of range",
}
_MOST_NAMED = 3


def history_chapter(entries: pd.DataFrame, audit: StoredAudit, warned: Collection[str] = ()) -> Chapter:
    """The history's chart, and a warning if it shows drift under the model of `audit`.

    Args:
        entries: the history, as from `read_entries`.
        warned: the inputs that the report already warns of for its own batch.
    """
    shown = shown_entries(entries)
    summary: dict[str, Any] = {"batches": len(entries.drop_duplicates(["batch", "model"])), "table": [], "drift": []}
    own = shown[shown["model"] == audit.model_id]
    flag_rate = audited_flag_rate(audit.model.results.reliability.test)
    found = watch(own, flag_rate) if len(own) else Watch()
    summary["drift"] = [_drift_summary(drift) for drift in found.drifts]
    finding = _finding(
        found, warned, has_norms=bool(entries["inputs"][entries["model"] == audit.model_id].map(len).any())
    )
    waiting = f"The latest batches join the history once they have {privacy.SMALLEST_GROUP} patients between them."
    if shown.empty:
        return Chapter(TITLE, [Text(waiting)], [finding], {"history": summary})

    unit, pools, names = by_period(shown)
    table = _table(pools, names)
    shifts = pd.concat([pool.shifts() for pool in pools], axis=1, ignore_index=True)
    references = {"flag_rate": share_with_interval(*flag_rate)} if flag_rate else {}
    drawn = [name for name in _HEADINGS if table[name].fillna(0).any() or name in references]
    panels = [Panel(name, _HEADINGS[name], True, references.get(name)) for name in drawn]
    labels = [_model_label(line) for _, line in table.iterrows()]
    marks = {place: label for place, label in enumerate(labels) if place and label != labels[place - 1]}

    blocks: list[Block] = []
    if panels:
        caption = f"By {unit}, with 95% intervals."
        if references:
            caption += " Grey is the audit."
        if marks:
            caption += " A dotted line marks a new model."
        blocks.append(Picture.of(periods_figure(table, panels, marks), caption))
    blocks += shifts_blocks(table, shifts)
    caption = f"Small batches are pooled, and what would count {privacy.FEW} patients is withheld. {waiting}"
    blocks.append(Details(f"Figures by {unit}", [Table(_text_table(table, labels, drawn), caption)]))
    summary |= {"unit": unit, "table": table.to_dict("records"), "shifts": shifts.T.to_dict("list")}
    return Chapter(TITLE, blocks, [finding], {"history": summary})


def _table(pools: Sequence[Pool], names: Sequence[str]) -> pd.DataFrame:
    lines = []
    rates = zip(_shareable_rates(pools, "incomplete"), _shareable_rates(pools, "out_of_range"), strict=True)
    for pool, name, (incomplete, out_of_range) in zip(pools, names, rates, strict=True):
        last = pool.entries.iloc[-1]
        version = None if pd.isna(last["version"]) else int(last["version"])
        line: dict[str, Any] = {
            "period": name,
            "start": f"{pool.entries['day'].iloc[0]:%Y-%m-%d}",
            "end": f"{last['day']:%Y-%m-%d}",
        }
        line |= {
            "model": last["model"],
            "version": version,
            "batches": pool.entries["batch"].nunique(),
            "rows": pool.rows,
        }
        estimates = pool.rate("flagged"), pool.mean_risk(), incomplete, out_of_range
        for measure, values in zip(_HEADINGS, estimates, strict=True):
            line |= dict(zip((measure, f"{measure}_low", f"{measure}_high"), np.round(values, 4), strict=True))
        lines.append(line)
    return pd.DataFrame(lines).assign(version=pd.Series([line["version"] for line in lines], dtype=object))


def _shareable_rates(pools: Sequence[Pool], count: str) -> list[Triple]:
    """Each pool's rate of `count`; NaN where it may not be told. One batch may span several, and its total is told."""
    sizes = np.array([[distinct_patients(pool.entries[side]) for pool in pools] for side in SIDES[count]])
    hidden = privacy.hidden_groups(sizes[0]) | privacy.hidden_groups(sizes[1])
    return [(nan, nan, nan) if is_hidden else pool.rate(count) for pool, is_hidden in zip(pools, hidden, strict=True)]


def _model_label(line: pd.Series) -> str:
    return line["model"][-16:] if line["version"] is None else f"version {line['version']}"


def _text_table(table: pd.DataFrame, models: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    columns = {"Period": table["period"], "Model": models, "Batches": table["batches"], "Rows": table["rows"]}
    for name in measures:
        cells = [WITHHELD if isnan(line[name]) else percent(*triple(line, name)) for _, line in table.iterrows()]
        columns[_HEADINGS[name]] = cells
    return pd.DataFrame(columns)


def _finding(found: Watch, warned: Collection[str], *, has_norms: bool) -> Finding:
    topic = "Drift over batches"
    news = [drift for drift in found.drifts if not (drift.is_new and drift.about in warned)]
    if news:
        first, *others = news
        names = [other.about or "the share flagged" for other in others]
        if len(names) > _MOST_NAMED:
            names = [f"{len(names)} other measures"]
        text = _drift_sentence(first) + (f" There is drift in {listed(names)} too." if names else "")
        return Finding(topic, text, warning="drift", about=first.about)
    if found.drifts:
        return Finding(topic, "The shift in this batch is new: earlier batches do not show it.", minor=True)
    if not found.worth:
        return Finding(topic, f"This model has scored {privacy.FEW} patients: too few to tell.", unsettled=True)
    if not has_norms:
        text = "This model was stored without its inputs' training shares, so only the share flagged is watched."
        return Finding(topic, f"{text} Audit it again to watch the inputs.", unsettled=True)
    if found.unsettled:
        needed = patients_to_narrow(round(found.worth), found.widest, 2 * LEAST_SHARE)
        names = list(found.unsettled) if len(found.unsettled) <= _MOST_NAMED else [f"{len(found.unsettled)} inputs"]
        text = (
            f"None was found, but it is not ruled out for {listed(names)}: {more_patients(needed, round(found.worth))}."
        )
        return Finding(topic, text, unsettled=True)
    return Finding(topic, "None was found: taken together, the batches are like the training patients.")


def _drift_sentence(drift: Drift) -> str:
    since = f"Since about {drift.began.day} {drift.began.month_name()[:3]} {drift.began.year}"
    subject = f"{drift.about} has drifted: the share of {drift.what}" if drift.about else f"the share of {drift.what}"
    usual = f"{drift.usual:.0%} in {'training' if drift.about else 'the audit'}"
    if drift.now is None:
        return f"{since}, {subject} is {'above' if drift.rose else 'below'} the {usual}."
    value, low, high = drift.now
    return f"{since}, {subject} is {percent(value, max(low, 0), min(high, 1))}, against {usual}."


def _drift_summary(drift: Drift) -> dict[str, Any]:
    after = dict(zip(("after", "after_low", "after_high"), np.clip(drift.now or [nan] * 3, 0, 1), strict=True))
    return {"about": drift.about, "what": drift.what, "began": f"{drift.began:%Y-%m-%d}", "before": drift.usual} | after
