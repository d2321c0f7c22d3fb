"""The features that come from MIMIC's chart, laboratory and output tables.

Each table is streamed once, and only what falls in a stay's window is kept, so memory does not follow the file's size.
"""

import logging
from pathlib import Path

import duckdb
import pandas as pd

from fusionlens.sources.icu import items
from fusionlens.sources.mimic_tables import checked_cast, open_table

logger = logging.getLogger(__name__)

_EVENT = {"charttime": "TIMESTAMP"}
_MEASURED = {**_EVENT, "value": "VARCHAR", "valuenum": "DOUBLE"}
_IN_ONE_RELEASE = ("error", "iserror", "specimen_id")
_LARGE_BYTES = 100_000_000
_NUMBER = 'CASE WHEN valuenum > above AND valuenum < below THEN (valuenum - "offset") / divisor END'
# A fraction or a percentage. What lies between is litres of flow.
_FIO2 = "CASE WHEN number BETWEEN 0.2 AND 1 THEN 100 * number WHEN number BETWEEN 20 AND 100 THEN number END"

_CHART = f"""
WITH windowed AS (
    SELECT stay, feature, charttime, intime, value, {_NUMBER} AS number, ranged
    FROM events JOIN items USING (itemid) JOIN windows USING (stay)
    WHERE error IS DISTINCT FROM 1 AND charttime BETWEEN intime - INTERVAL 8 HOUR AND until
)
SELECT stay, feature, CASE WHEN NOT ranged THEN charttime END AS time, min(coded) AS low, max(coded) AS high
FROM (
    SELECT *, CASE feature
        WHEN 'verbal' THEN CASE WHEN value IN ('1.0 ET/Trach', 'No Response-ETT') THEN 0 ELSE number END
        WHEN 'fio2' THEN {_FIO2}
        WHEN 'ventilator_mode' THEN CASE WHEN value = 'Standby' THEN 0 WHEN value <> 'Other/Remarks' THEN 1 END
        WHEN 'ventilator_setting' THEN CASE WHEN number > 0 THEN 1 END
        WHEN 'oxygen_device' THEN CASE
            WHEN regexp_matches(value, '(cpap|bipap) mask|ventilator', 'i') THEN 1
            WHEN regexp_matches(value, 'cannula|tent|aerosol|neb|rebreather|mask|t-piece', 'i') THEN 0 END
        ELSE number END AS coded
    FROM windowed WHERE charttime >= intime OR NOT ranged
)
WHERE coded IS NOT NULL GROUP BY ALL
"""

# Laboratory rows have no stay, and often no admission.
_LAB = f"""
SELECT stay, feature, min(coded) AS low, max(coded) AS high,
    CASE WHEN NOT ranged THEN charttime END AS time, CASE WHEN NOT ranged THEN specimen_id END AS specimen
FROM (
    SELECT stay, feature, charttime, specimen_id, ranged, {_NUMBER} AS number,
        CASE feature WHEN 'fio2' THEN {_FIO2} WHEN 'specimen' THEN (value IN ('ART', 'ART.'))::INT ELSE number END
        AS coded
    FROM events JOIN items USING (itemid) JOIN windows USING (subject_id)
    WHERE charttime BETWEEN labs_from AND until
)
WHERE coded IS NOT NULL GROUP BY ALL
"""

_COMA = """
WITH charted AS (
    SELECT stay, time, min(low) FILTER (feature = 'eye') AS eye, min(low) FILTER (feature = 'verbal') AS verbal,
        min(low) FILTER (feature = 'motor') AS motor
    FROM chart WHERE feature IN ('eye', 'verbal', 'motor') GROUP BY ALL
), summed AS (
    SELECT stay, time,
        lag(time) OVER earlier >= time - INTERVAL 6 HOUR AND lag(verbal) OVER earlier IS DISTINCT FROM 0 AS carry,
        -- An intubated patient cannot answer, and is scored as normal.
        CASE WHEN verbal = 0 THEN 15 ELSE
            coalesce(eye, CASE WHEN carry THEN lag(eye) OVER earlier END, 4)
            + coalesce(verbal, CASE WHEN carry THEN lag(verbal) OVER earlier END, 5)
            + coalesce(motor, CASE WHEN carry THEN lag(motor) OVER earlier END, 6) END AS total
    FROM charted WINDOW earlier AS (PARTITION BY stay ORDER BY time)
)
SELECT stay, min(total) AS glasgow_coma_scale FROM summed JOIN windows USING (stay) WHERE time >= intime GROUP BY stay
"""

_OXYGENATION = """
WITH gases AS (
    SELECT stay, time, min(low) FILTER (feature = 'pao2') AS pao2, max(high) FILTER (feature = 'fio2') AS fio2
    FROM lab WHERE time IS NOT NULL GROUP BY stay, time, specimen HAVING min(low) FILTER (feature = 'specimen') = 1
), inspired AS (
    SELECT stay, time, max(high) AS high FROM chart WHERE feature = 'fio2' GROUP BY ALL
), support AS (
    SELECT stay, time, max(high) AS ventilated FROM chart
    WHERE feature IN ('ventilator_mode', 'ventilator_setting', 'oxygen_device') GROUP BY ALL
)
SELECT gases.stay, min(
    100 * pao2 / coalesce(fio2, CASE WHEN inspired.time >= gases.time - INTERVAL 4 HOUR THEN inspired.high END)
) AS pao2_fio2
FROM gases
ASOF JOIN support ON gases.stay = support.stay AND gases.time >= support.time
ASOF LEFT JOIN inspired ON gases.stay = inspired.stay AND gases.time >= inspired.time
WHERE ventilated = 1 AND support.time >= gases.time - INTERVAL 8 HOUR GROUP BY gases.stay
"""

# What was flushed into the bladder comes out with the urine. The sum is ordered, so that threads cannot change it.
_OUTPUT = """
SELECT stay, sum(CASE WHEN feature = 'irrigant' THEN -abs(value) ELSE value END ORDER BY feature, value) AS volume
FROM events JOIN items USING (itemid) JOIN windows USING (stay)
WHERE iserror IS DISTINCT FROM 1 AND charttime BETWEEN intime AND until GROUP BY stay
"""
_URINE = "SELECT stay, volume AS urine_output FROM output WHERE volume >= 0"


class Events:
    """The windows of `stays` (stay, subject_id, intime) in one release. Each method gives a row a stay."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, stays: pd.DataFrame, release: str, hours: int) -> None:
        self.connection = connection
        self.release = release
        self.stays = pd.Index(stays["stay"])
        self.stay_column = "icustay_id" if release == "MIMIC-III" else "stay_id"
        windows = stays[["stay", "subject_id", "intime"]].assign(
            until=stays["intime"] + pd.Timedelta(hours=hours),
            labs_from=stays["intime"] - pd.Timedelta(hours=6 if release == "MIMIC-III" else 0),  # as the references do
        )
        connection.from_df(windows).create("windows")
        # DuckDB cannot know how long a CSV file is. If it reordered the joins, it might hold the events in memory.
        connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")

    def chart(self, file: Path) -> pd.DataFrame:
        """The range of each vital sign, and the lowest coma scale, from `chartevents`."""
        columns = {self.stay_column: "BIGINT", **_MEASURED, "error": "INTEGER"}
        self._collect("chart", _CHART, file, columns, (*items.CHART, *items.CHART_PARTS))
        return self._ranges("chart", items.CHART).join(self._by_stay(_COMA))

    def lab(self, file: Path) -> pd.DataFrame:
        """The range of each laboratory value, from `labevents`."""
        columns = {"subject_id": "BIGINT", "specimen_id": "BIGINT", **_MEASURED}
        self._collect("lab", _LAB, file, columns, (*items.LAB, *items.LAB_PARTS))
        return self._ranges("lab", items.LAB)

    def oxygenation(self) -> pd.DataFrame:
        """The lowest PaO2/FiO2 on a ventilator or CPAP. Call `chart` and `lab` first."""
        return self._by_stay(_OXYGENATION)

    def urine(self, file: Path) -> pd.DataFrame:
        """The total of urine, from `outputevents`."""
        columns = {self.stay_column: "BIGINT", **_EVENT, "value": "DOUBLE", "iserror": "INTEGER"}
        self._collect("output", _OUTPUT, file, columns, items.OUTPUT)
        return self._by_stay(_URINE)

    def _collect(
        self, name: str, query: str, file: Path, columns: dict[str, str], wanted: tuple[items.Item, ...]
    ) -> None:
        """Fill the table `name` with the result of `query`, which sees the rows of the `wanted` items as `events`."""
        item_table = items.item_table(wanted, self.release)
        item_table["ranged"] = item_table["feature"].isin(items.RANGED)
        self.connection.register("items", item_table)
        if (size := file.stat().st_size) > _LARGE_BYTES:
            logger.info("Reading %s (%.1f GB)", file.name, size / 1e9)
        try:
            self._view_events(file, columns, item_table["itemid"], parallel=True)
            self.connection.execute(f"CREATE TABLE {name} AS {query}")
        except duckdb.NotImplementedException:  # threads cannot divide a file with many line breaks inside cells
            self._view_events(file, columns, item_table["itemid"], parallel=False)
            self.connection.execute(f"CREATE TABLE {name} AS {query}")

    def _view_events(self, file: Path, columns: dict[str, str], item_ids: pd.Series, *, parallel: bool) -> None:
        """Cells stay text until their row is known to be wanted, which saves a third of the time."""
        as_text = {"itemid": "INTEGER", **dict.fromkeys(columns, "VARCHAR")}
        rows = open_table(self.connection, file, as_text, optional=_IN_ONE_RELEASE, parallel=parallel)
        rows = rows.filter(f"itemid IN ({', '.join(map(str, item_ids))})")
        conversions = [
            f"{checked_cast(file, column, kind)} AS {'stay' if column == self.stay_column else column}"
            for column, kind in columns.items()
        ]
        rows.project(", ".join(["itemid", *conversions])).create_view("events")

    def _ranges(self, name: str, wanted: tuple[items.Item, ...]) -> pd.DataFrame:
        """The lowest and highest value in the table `name` of each `wanted` feature."""
        ends = ", ".join(
            f"""{end}({column}) FILTER (feature = '{feature}') AS "{feature}.{end}" """
            for feature in dict.fromkeys(item.feature for item in wanted)
            for end, column in (("min", "low"), ("max", "high"))
        )
        return self._by_stay(f"SELECT stay, {ends} FROM {name} WHERE time IS NULL GROUP BY stay")

    def _by_stay(self, query: str) -> pd.DataFrame:
        return self.connection.sql(query).df().set_index("stay").reindex(self.stays).astype(float)
