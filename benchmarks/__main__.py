"""Run every benchmark, or those named: `python -m benchmarks shapley lime`."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import show

if __name__ == "__main__":
    known = sorted(file.stem.removeprefix("bench_") for file in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"Unknown benchmark {min(unknown)!r}. The benchmarks are: {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        print(f"\n## {name}\n")
        show(import_module(f"benchmarks.bench_{name}").main())
