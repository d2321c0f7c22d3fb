"""What happens around the nodes of one run: early checks, MLflow, publishing its results, and the closing lines."""

import logging
import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from kedro.framework.hooks import hook_impl
from kedro.io import CatalogProtocol
from kedro.pipeline import Pipeline

from fusionlens.datasets import PatientFilesDataset, RegistryDataset, ReportDataset, StepDataset
from fusionlens.datasets.step import Pending
from fusionlens.errors import InputError, ShareDone
from fusionlens.failures import require_space
from fusionlens.storage import runs
from fusionlens.tracking.promotion import settle
from fusionlens.tracking.registry import Registry
from fusionlens.tracking.runs import TrackedRun, close_killed

log = logging.getLogger(__name__)


class RunHooks:
    """Made anew for each run. Leaving its context gives the MLflow run its true status, also after Ctrl-C."""

    def __init__(self, data: Path, session: str, pipeline: str, kinds: set[str]) -> None:
        self.data, self.session, self.pipeline, self.kinds = data, session, pipeline, kinds
        self.tracked: TrackedRun | None = None
        self.outputs: dict[str, StepDataset] = {}
        self.cleanup = ExitStack()
        self.assists = False
        self.registry: Registry | None = None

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
        if "model" in self.outputs:
            from fusionlens.auditing.audit import check_settings

            if study.model:
                study.model.require_split(study.data)
            check_settings(
                study.audit.importance, study.audit.metric, [study.audit.reliability, *(study.audit.compare or ())]
            )
        self.assists = study.training.nodes > 1 and int(os.environ.get("NODE_RANK", 0)) > 0
        if self.assists:
            return
        self.tracked = TrackedRun(self.data, study, self.pipeline, self.session)
        self.tracked.log_settings(study)
        for session, is_alive in runs.runs(self.data).items():
            if not is_alive:
                close_killed(self.data, session)
                runs.forget(self.data, session)
        if (
            isinstance(dataset := catalog.get("model_registry"), RegistryDataset)
            and "model_registry" in pipeline.inputs()
        ):
            self.registry = dataset.registry = replace(dataset.registry, run=self.tracked.id)
            self.cleanup.enter_context(self.registry.turn())
        package, follower = logging.getLogger("fusionlens"), _TrainingFollower(self.tracked)
        if "model" in self.outputs:
            package.addHandler(follower)
            self.cleanup.callback(package.removeHandler, follower)

    @hook_impl
    def before_dataset_saved(self, dataset_name: str, data: Pending) -> None:
        """A machine that only lends its devices trains without the step's lock, which the first machine holds."""
        if self.assists and dataset_name == "model":
            versions = self.outputs["model"].versions
            if not (versions.path / data.version).exists():
                data.make(versions.work, versions.scratch(data.version))
            raise ShareDone

    def nothing_new(self, message: str) -> None:
        if self.tracked:
            self.tracked.tag("outcome", "nothing new")
        print(message)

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
            if self.registry and (outcome := pages.summary.get("retraining")):
                settle(self.registry, outcome["version"], outcome["decision"])
                self.tracked.tag("outcome", outcome["decision"])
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
