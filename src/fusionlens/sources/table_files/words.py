"""Words in a table that are no values."""

import re

_SPREADSHEET_ERRORS = ("#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#nv", "#wert!", "#valeur!")
ABSENT = ("", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "(null)", "<null>", "[null]", *_SPREADSHEET_ERRORS)

# As categories these can mean something, so they are absent only among numbers.
NOT_KNOWN = (
    *("unknown", "unk", "missing", "nask", "asku", "nav", "navu", "msk"),  # with the codes of HL7 and REDCap
    *("refused", "declined", "pending", "cancelled", "canceled", "hemolyzed", "haemolysed", "qns", "tnp"),
    *(f"not {word}" for word in ("known", "done", "measured", "recorded", "reported", "tested", "collected")),
    *("not available", "not applicable", "not assessed", "not asked", "no data", "unavailable", "don't know"),
    *(f"[{word}]" for word in ("not available", "not applicable", "not evaluated", "unknown")),  # TCGA
    *("unbekannt", "k.a.", "inconnu", "desconocido", "\u4e0d\u660e", "\u672a\u77e5", "?", "??"),
)
NO_NUMBER = (
    *NOT_KNOWN,
    *("none", "nc", "np", "nd", "n.d.", "n/d", "nk", "n/k", "nr", "ni", "inv", "n.a", "-", "--", "---", "."),
    *("'--", "___", "see comment", "see note"),
    *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"),  # SAS and Stata
)

# What stands in place of an id in the lines below a sheet's last patient.
TOTAL = re.compile(
    r"((grand |sub)?total[se]?|totaal|sum|summe|gesamt|mean|average|median|итого|合计|合計|总计)( ?\(.*\))?:?",
    re.IGNORECASE,
)
