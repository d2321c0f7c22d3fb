"""A Kedro session that selects a pipeline's own study, and ends a failed run with one clear message."""

from typing import Any
from uuid import uuid4

import click
from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession

from fusionlens.errors import InputError, NothingNew, ShareDone
from fusionlens.project.checks import OWN_STUDIES
from fusionlens.project.failures import explained, quiet_refusals
from fusionlens.project.run import end_run, pipeline_names_of
from fusionlens.storage.runs import data_folder


class Session(KedroSession):
    def __init__(self, session_id: str, **arguments: Any) -> None:
        super().__init__(f"{session_id}-{uuid4().hex[:6]}", **arguments)  # two runs can start in one millisecond

    def run(
        self, pipeline_name: str | None = None, pipeline_names: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        requested = sorted([pipeline_name] if pipeline_name else pipeline_names or [])
        try:
            _require_pipelines(requested)
            self._select_own_study(pipeline_names_of(requested))
            with quiet_refusals():
                return super().run(None, requested or None, *args, **kwargs)
        except BaseException as error:
            end_run(self.session_id, error)  # Kedro calls no hook after Ctrl-C, or when a hook itself fails
            if isinstance(error, NothingNew | ShareDone):
                return {}
            message = explained(error, data_folder(self.store["project_path"]), self.session_id)
            if message is None:
                raise
            from_command_line = click.get_current_context(silent=True) is not None
            raise (click.ClickException if from_command_line else InputError)(message) from None

    def _select_own_study(self, names: list[str]) -> None:
        studies = [OWN_STUDIES[name].name for name in names if name in OWN_STUDIES]
        if studies:
            self._store["runtime_params"] = {"study": studies[0], **self.store.get("runtime_params", {})}


def _require_pipelines(names: list[str]) -> None:
    for name in names:
        if name not in pipelines:
            known = sorted(set(pipelines) - {"__default__"})
            raise InputError(f"Unknown pipeline {name!r}. The pipelines are: {', '.join(known)}.")
