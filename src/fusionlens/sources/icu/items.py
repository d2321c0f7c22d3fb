"""MIMIC's item ids for each measurement, with the values that are believable.

The lists follow the SAPS-II concept of the MIMIC Code Repository (Johnson et al., 2018). Ids below 220000 in the chart
and output tables are CareVue's, which only MIMIC-III has.
"""

from typing import NamedTuple

import pandas as pd


class Item(NamedTuple):
    """Values count if they lie above `above` and below `below`, and are then turned into the feature's unit."""

    feature: str
    ids: tuple[int, ...]
    above: float = -float("inf")
    below: float = float("inf")
    offset: float = 0
    divisor: float = 1
    only: str = ""  # the one release that uses these ids


def _up_to(limit: float) -> float:
    return limit + 1e-9


CHART = (
    Item("systolic_pressure", (51, 442, 455, 6701, 220050, 220179), 0, 400),
    Item("systolic_pressure", (225309,), 0, 400, only="MIMIC-IV"),
    Item("heart_rate", (211, 220045), 0, 300),
    # Items 677 and 679 repeat these in the other unit.
    Item("temperature", (676, 223762), 10, 50),
    Item("temperature", (678, 223761), 70, 120, offset=32, divisor=1.8),
)
LAB = (
    Item("urea_nitrogen", (51006,), 0, _up_to(300)),
    Item("white_cells", (51300, 51301), 0, _up_to(1000)),
    Item("bicarbonate", (50882,), 0, _up_to(100)),
    Item("sodium", (50983,), 0, _up_to(200)),
    Item("sodium", (50824,), 0, _up_to(200), only="MIMIC-III"),
    Item("potassium", (50971,), 0, _up_to(30)),
    Item("potassium", (50822,), 0, _up_to(30), only="MIMIC-III"),
    Item("bilirubin", (50885,), 0, _up_to(150)),
)
RANGED = tuple(dict.fromkeys(item.feature for item in (*CHART, *LAB)))  # kept as their lowest and highest value

# These are parts of a feature, and are put together by the time at which they were charted.
CHART_PARTS = (
    Item("eye", (184, 220739), 0, _up_to(4)),
    Item("verbal", (723, 223900), 0, _up_to(5)),
    Item("motor", (454, 223901), 0, _up_to(6)),
    Item("fio2", (190, 3420, 3422, 223835)),
    Item("ventilator_mode", (720, 223849)),
    Item("ventilator_setting", (505, 506, 682, 683, 684, 220339, 224684, 224685, 224686)),  # PEEP, tidal volume
    Item("oxygen_device", (467, 469, 226732)),
)
LAB_PARTS = (
    Item("pao2", (50821,), 0, _up_to(800)),
    Item("fio2", (50816,)),
    Item("specimen", (50800, 52033)),
)
OUTPUT = (
    Item("urine", (40055, 40056, 40057, 40069, 40085, 40086, 40094, 40096, 40405, 40428, 40473, 40651, 40715, 43175)),
    Item("urine", (226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584, 227489)),
    Item("irrigant", (227488,)),
)


def item_table(items: tuple[Item, ...], release: str) -> pd.DataFrame:
    """A row an item id."""
    table = pd.DataFrame([item for item in items if item.only in ("", release)]).explode("ids")
    return table.rename(columns={"ids": "itemid"}).astype({"itemid": "int32", "feature": object}).drop(columns="only")
