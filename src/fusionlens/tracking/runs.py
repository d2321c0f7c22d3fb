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
from fusionlens.tracking.promotion import settle
from fusionlens.tracking.registry import Registry

SESSION_TAG = "fusionlens.session"
_LONGEST_VALUE = 500
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or MLflow opens on its page for language models


class TrackedRun:
    """A run in the experiment `fusionlens-<study>`. `overrides` are the settings that the user typed, by dotted key."""

    def __init__(
        self, data: Path, study: Study, pipeline: str, session: str, overrides: Mapping[str, Any] | None = None
    ) -> None:
        self.data, self.epochs_logged = data, 0
        self.title = f"{study.name}/{pipeline}"
        self.overrides = _describe_overrides(overrides or {})
        tags = {SESSION_TAG: session, "study": study.name, "pipeline": pipeline, "fusionlens.version": __version__}
        with connected(data) as client:
            found = client.get_experiment_by_name(name := f"fusionlens-{study.name}")
            artifacts = None if _on_a_server() else (data.resolve() / "mlflow" / "artifacts" / study.name).as_uri()
            self.experiment = found.experiment_id if found else client.create_experiment(name, artifacts, _KIND)
            self.id: str = client.create_run(self.experiment, tags=tags, run_name=self._name()).info.run_id

    @property
    def link(self) -> str:
        """A line that tells the user where to see this run."""
        return f"MLflow: http://127.0.0.1:5000/#/experiments/{self.experiment}/runs (after `fusionlens mlflow`)"

    def record_outcome(self, registry: Registry, summary: Mapping[str, Any]) -> None:
        """Settle the decision of a retraining, whose report has this summary. Other summaries are left alone."""
        outcome = summary.get("retraining")
        if not outcome:
            return
        settle(registry, outcome["version"], outcome["decision"])
        self.tag("outcome", outcome["decision"])
        self.tag("mlflow.runName", self._name(f"v{outcome['version']} {outcome['decision']}"))

    def _name(self, outcome: str = "") -> str:
        return " ".join(part for part in (self.title, outcome, self.overrides) if part)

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


def _describe_overrides(overrides: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in overrides.items() if key not in ("study", "new", "source"))[
        :200
    ]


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
