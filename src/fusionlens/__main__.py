"""`python -m fusionlens`: the `fusionlens` command. As in any packaged Kedro project, `run` may be left out."""

import sys
from collections.abc import Sequence
from typing import Any

from fusionlens.cli import cli


def main(arguments: Sequence[str] | None = None) -> Any:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or arguments[0].startswith("-"):
        arguments.insert(0, "run")
    is_interactive = hasattr(sys, "ps1")
    return cli.main(arguments, prog_name="python -m fusionlens", standalone_mode=not is_interactive)


if __name__ == "__main__":
    main()
