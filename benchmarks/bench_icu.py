"""First-day features from a large gzipped chart table: speed against chunked pandas, and memory."""

import gzip
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result, cost, speedup
from fusionlens.sources.icu import items
from fusionlens.sources.icu.events import Events
from fusionlens.sources.mimic_tables import connect

STAYS, ROWS_A_STAY = 50, 5000  # in one block; a stay of MIMIC-III has 5,400 chart rows on average
START = pd.Timestamp("2130-01-01")
WANTED = items.item_table((*items.CHART, *items.CHART_PARTS), "MIMIC-IV").query("itemid > 220000")


def write_chart(file, rows):
    """MIMIC-IV's columns and about its share of wanted items. One block is repeated for new stays, to be quick."""
    rng, count = np.random.default_rng(0), STAYS * ROWS_A_STAY
    stay = pd.Series(np.arange(count) // ROWS_A_STAY).map("@@@@{:03}".format)
    time = START + pd.to_timedelta(np.sort(rng.integers(96, size=(STAYS, ROWS_A_STAY))).ravel(), "h")
    number = np.where(rng.random(count) < 0.45, rng.integers(1, 180, count), np.nan)
    block = pd.DataFrame({"subject_id": "1" + stay, "hadm_id": "2" + stay, "stay_id": "3" + stay}).assign(
        caregiver_id=10_000 + 17 * time.hour,
        charttime=time,
        storetime=time + pd.to_timedelta(rng.integers(4, size=count), "min"),
        itemid=np.where(
            rng.random(count) < 0.11, rng.choice(WANTED["itemid"], count), rng.integers(228_000, 228_400, count)
        ),
        value=np.where(np.isnan(number), rng.choice(["Clear", "Intact", "Regular, strong"], count), number.astype(str)),
        valuenum=number,
        valueuom=np.where(np.isnan(number), "", "mmHg"),
        warning=0,
    )
    header, body = block.to_csv(index=False).encode().split(b"\n", 1)
    with file.open("wb") as out, ThreadPoolExecutor(2) as pool:
        out.write(gzip.compress(header + b"\n"))
        out.writelines(pool.map(lambda n: gzip.compress(body.replace(b"@@@@", b"%04d" % n), 1), range(rows // count)))


def stays_of(rows):
    number = np.arange(rows // ROWS_A_STAY)
    ids = number // STAYS * 1000 + number % STAYS
    return pd.DataFrame({"stay": 30_000_000 + ids, "subject_id": 10_000_000 + ids, "intime": START})


def ours(file, rows):
    def work():
        with connect() as connection:
            Events(connection, stays_of(rows), "MIMIC-IV", 24).chart(file).to_parquet(file.with_name("ours"))

    return work


def chunked_pandas(file, rows):
    """Only the needed columns, typed, with times parsed after filtering; and only the ranges, not the coma scale."""

    def work():
        intime, parts = stays_of(rows).set_index("stay")["intime"], []
        types = {"stay_id": "int32", "itemid": "int32", "charttime": "category", "value": "category", "valuenum": float}
        for chunk in pd.read_csv(file, usecols=list(types), dtype=types, chunksize=1_000_000):
            chunk = chunk.merge(WANTED, on="itemid")
            hours = (pd.to_datetime(chunk["charttime"].astype(str)) - chunk["stay_id"].map(intime)) / pd.Timedelta("1h")
            valid = hours.between(0, 24) & chunk["valuenum"].between(chunk["above"], chunk["below"], "neither")
            parts.append(chunk[valid].groupby(["feature", "stay_id"])["valuenum"].agg(["min", "max"]))
        ranges = pd.concat(parts).groupby(level=[0, 1]).agg({"min": "min", "max": "max"})
        ranges.to_parquet(file.with_name("peer"))

    return work


def main():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "chartevents.csv.gz"
        write_chart(file, 3_000_000)
        _, small = cost(ours, file, 3_000_000)
        write_chart(file, 30_000_000)
        taken, memory = cost(ours, file, 30_000_000)
        peer, _ = cost(chunked_pandas, file, 30_000_000)
        our_ranges = pd.read_parquet(file.with_name("ours"))
        peer_ranges = pd.read_parquet(file.with_name("peer"))
        assert our_ranges["heart_rate.max"].dropna().to_dict() == peer_ranges.loc["heart_rate", "max"].to_dict()
    yield speedup("First-day features from 30 million gzipped chart rows", taken, peer, "chunked pandas", 2)
    measured = f"{memory:.2f} GB; {small:.2f} GB for a tenth of the rows"
    yield Result("Memory of the same", measured, "under 2 GB, and flat", memory < min(2, 2 * small))
