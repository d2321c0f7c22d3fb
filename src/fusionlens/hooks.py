"""What happens around the nodes of one run: early checks, MLflow, publishing its results, and the closing lines."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from kedro.framework.hooks import hook_impl
from kedro.io import CatalogProtocol
from kedro.pipeline import Pipeline

from fusionlens.datasets import PatientFilesDataset, ReportDataset, StepDataset
from fusionlens.errors import InputError
from fusionlens.failures import require_space
from fusionlens.storage import runs
from fusionlens.tracking.runs import TrackedRun, close_killed

log = logging.getLogger(__name__)


class RunHooks:
    """Made anew for each run. Leaving its context gives the MLflow run its true status, also after Ctrl-C."""

    def __init__(self, data: Path, session: str, pipeline: str, kinds: set[str]) -> None:
        self.data, self.session, self.pipeline, self.kinds = data, session, pipeline, kinds
        self.tracked: TrackedRun | None = None
        self.outputs: dict[str, StepDataset] = {}
        self.cleanup = ExitStack()

    def __enter__(self) -> Self:
        require_space(self.data)
        self.cleanup.enter_context(runs.alive(self.data, self.session))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        with self.cleanup:
            for dataset in self.outputs.values():
                dataset.forget_run()
            # If MLflow itself is the failure, the run's mark stays and a later run closes it.
            with suppress(*([InputError] if kind else [])):
                if self.tracked:
                    self.tracked.end(
                        "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
                    )
                runs.forget(self.data, self.session)

    @hook_impl
    def before_pipeline_run(self, pipeline: Pipeline, catalog: CatalogProtocol) -> None:
        study = catalog.load("study")
        if wrong := self.kinds - {study.data.kind}:
            raise InputError(
                f"Pipeline {self.pipeline} needs a study whose `data.kind` is {min(wrong)}, "
                f"but that of {study.name!r} is {study.data.kind}."
            )
        log.info("Pipeline %s, study %s", self.pipeline, study.name)
        datasets = {name: catalog.get(name) for name in sorted(pipeline.all_outputs())}
        self.outputs = {name: dataset for name, dataset in datasets.items() if isinstance(dataset, StepDataset)}
        self.tracked = TrackedRun(self.data, study, self.pipeline, self.session)
        self.tracked.log_settings(study)
        for session, is_alive in runs.runs(self.data).items():
            if not is_alive:
                close_killed(self.data, session)
                runs.forget(self.data, session)
        package, follower = logging.getLogger("fusionlens"), _TrainingFollower(self.tracked)
        if "model" in self.outputs:
            package.addHandler(follower)
            self.cleanup.callback(package.removeHandler, follower)

    @hook_impl
    def after_pipeline_run(self) -> None:
        assert self.tracked
        reports = [dataset for dataset in self.outputs.values() if isinstance(dataset, ReportDataset)]
        newest = all(report.load().summary.get("retraining", {}).get("promoted", True) for report in reports)
        for dataset in self.outputs.values():
            dataset.finish(newest=newest)
        if "model" in self.outputs:
            self.tracked.log_history(self.outputs["model"].load().history.to_dict("records"))
        for report in reports:
            pages = report.load()
            self.tracked.log_report(pages.summary, pages.files.values())
            simulated = " (simulated data)" * pages.summary["simulated"]
            print(
                "", pages.summary["title"] + simulated, *(f"- {line}" for line in pages.summary["findings"]), sep="\n"
            )
            print(f"Report: {report.versions.path / 'report.html'}")
        for dataset in self.outputs.values():
            if isinstance(dataset, PatientFilesDataset):
                print(
                    *(f"Patient-level file: {dataset.versions.path.parent / name}" for name in dataset.load().files),
                    sep="\n",
                )


class _TrainingFollower(logging.Handler):
    """Sends the training curves to MLflow while training goes on."""

    def __init__(self, tracked: TrackedRun) -> None:
        super().__init__()
        self.tracked = tracked

    def emit(self, record: logging.LogRecord) -> None:
        if history := getattr(record, "history", None):
            with suppress(InputError):  # a hiccup of the server must not cost the training; the end catches up
                self.tracked.log_history(history)
