"""Chronic conditions and sepsis labels from discharge codes. Codes are text, and mean something only in one version."""

from collections.abc import Iterable

import pandas as pd

# Each entry is a prefix, or a range of prefixes of one length.
CHRONIC = {
    "aids": {9: "042-044", 10: "B20-B22 B24"},
    "haematologic_malignancy": {
        9: "20000-20238 20240-20248 20250-20382 20400-20522 20580-20702 20720-20892 2386 2733",
        10: "C81-C96",
    },
    "metastatic_cancer": {9: "1960-1991 20970-20975 20979 78951", 10: "C77-C79 C800"},
}
EXPLICIT = {9: "99592 78552", 10: "R6520 R6521"}  # severe sepsis and septic shock

# Angus et al. (2001), as the MIMIC Code Repository implements it.
_INFECTION = {
    9: "001-005 008-018 020-027 030-041 090-098 100-104 110-112 114-118 320 322 324 325 420 421 451 461-465 481 482 "
    "485 486 494 510 513 540-542 566 567 590 597 601 614-616 681-683 686 730 5695 5720 5721 5750 5990 7110 7907 9966 "
    "9985 9993 49121 56201 56203 56211 56213 56983"
}
_ORGAN_DYSFUNCTION = {9: "293 458 570 584 2866 2869 2874 2875 3481 3483 5734 7855"}
_VENTILATION = {9: "9670 9671 9672"}  # procedures


def admissions_with(coded: pd.DataFrame, condition: dict[int, str]) -> set[int]:
    """The admissions in `coded` (hadm_id, version, code) that have a code of the condition."""
    admissions: set[int] = set()
    for version, entries in condition.items():
        matching = _matching(coded["code"].dropna().unique(), entries)
        admissions.update(coded.loc[(coded["version"] == version) & coded["code"].isin(matching), "hadm_id"])
    return admissions


def chronic_conditions(admissions: pd.Series, diagnoses: pd.DataFrame) -> dict[str, pd.Series]:
    """Yes or no for each admission, and absent for one that has no codes at all."""
    coded = admissions[admissions.isin(diagnoses["hadm_id"])]
    return {
        name: coded.isin(admissions_with(diagnoses, condition)).map({True: "yes", False: "no"})
        for name, condition in CHRONIC.items()
    }


def angus_admissions(diagnoses: pd.DataFrame, procedures: pd.DataFrame) -> set[int]:
    failing = admissions_with(diagnoses, _ORGAN_DYSFUNCTION) | admissions_with(procedures, _VENTILATION)
    return admissions_with(diagnoses, EXPLICIT) | (admissions_with(diagnoses, _INFECTION) & failing)


def _matching(codes: Iterable[str], entries: str) -> list[str]:
    ranges = [(entry.split("-")[0], entry.split("-")[-1]) for entry in entries.split()]
    return [code for code in codes if any(low <= code[: len(low)] <= high for low, high in ranges)]
