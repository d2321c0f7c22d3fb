"""One MLflow run, with the study's settings, training curves, metrics and the report."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fusionlens import __version__
from fusionlens.study import Study
from fusionlens.tracking.client import connected

SESSION_TAG = "fusionlens.session"
_LONGEST_VALUE = 500
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or MLflow opens on its page for language models


class TrackedRun:
    def __init__(self, data: Path, study: Study, pipeline: str, session: str) -> None:
        self.data, self.epochs_logged = data, 0
        tags = {SESSION_TAG: session, "study": study.name, "pipeline": pipeline, "fusionlens.version": __version__}
        with connected(data) as client:
            found = client.get_experiment_by_name(name := f"fusionlens-{study.name}")
            artifacts = None if _on_a_server() else (data.resolve() / "mlflow" / "artifacts" / study.name).as_uri()
            experiment = found.experiment_id if found else client.create_experiment(name, artifacts, _KIND)
            self.id: str = client.create_run(experiment, tags=tags, run_name=f"{study.name}/{pipeline}").info.run_id

    def log_settings(self, study: Study) -> None:
        from mlflow.entities import Param

        settings = dict(
            _flat({"study": study.name} | study.model_dump(mode="json", exclude={"name"}, exclude_none=True))
        )
        with connected(self.data) as client:
            client.log_batch(
                self.id, params=[Param(key, str(value)[:_LONGEST_VALUE]) for key, value in settings.items()]
            )

    def log_history(self, history: list[dict[str, float]]) -> None:
        """The epochs that are not logged yet."""
        new, self.epochs_logged = history[self.epochs_logged :], max(len(history), self.epochs_logged)
        self._log_metrics(
            (key, value, int(row["epoch"])) for row in new for key, value in row.items() if key not in ("epoch", "kept")
        )

    def log_report(self, summary: Mapping[str, Any], files: Iterable[Path]) -> None:
        self._log_metrics((key, value, 0) for key, value in _flat(summary) if isinstance(value, int | float))
        with connected(self.data) as client:
            for file in files:
                client.log_artifact(self.id, str(file))

    def tag(self, key: str, value: str) -> None:
        with connected(self.data) as client:
            client.set_tag(self.id, key, value)

    def end(self, status: str) -> None:
        with connected(self.data) as client:
            client.set_terminated(self.id, status)

    def _log_metrics(self, metrics: Iterable[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        with connected(self.data) as client:
            client.log_batch(self.id, [Metric(key, float(value), now, step) for key, value, step in metrics])


def close_killed(data: Path, session: str) -> None:
    """Give the run of a session whose process is gone its true status."""
    with connected(data) as client:
        experiments = [
            found.experiment_id for found in client.search_experiments(filter_string="name LIKE 'fusionlens-%'")
        ]
        wanted = f"tags.`{SESSION_TAG}` = '{session}' AND attributes.status = 'RUNNING'"
        for run in client.search_runs(experiments, wanted) if experiments else ():
            client.set_terminated(run.info.run_id, "KILLED")


def _on_a_server() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").startswith(("http", "databricks"))


def _flat(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys, in the characters that MLflow allows."""
    for key, value in nested.items():
        name = prefix + re.sub(r"[^\w. -]", "_", str(key))
        if isinstance(value, Mapping):
            yield from _flat(value, f"{name}.")
        else:
            yield name[:250], value
