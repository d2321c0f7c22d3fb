"""Fail with the text of a run's warnings, if it has any: `python check_warnings.py summary.json [KIND ...]`."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    file, *kinds = sys.argv[1:]
    warnings = json.loads(Path(file).read_bytes())["warnings"]
    lines = [f"{one['kind']}: {one['text']}" for one in warnings if not kinds or one["kind"] in kinds]
    sys.exit("\n".join(lines) or 0)
