"""A Kedro session that selects a pipeline's own study, and ends a failed run with one clear message."""

from pathlib import Path
from typing import Any
from uuid import uuid4

import click
from kedro.framework.session import KedroSession

from fusionlens.errors import InputError, NothingNew, ShareDone
from fusionlens.failures import explained
from fusionlens.hooks import RunHooks
from fusionlens.storage.runs import data_folder

# By pipeline: the study that it selects unless another is named, and the kind of source that it needs.
OWN_STUDIES = {
    "synthetic": ("synthetic", "synthetic"),
    "validate_importance": ("synthetic", "synthetic"),
    "ingest_table": ("chestxray14", "table"),
    "ingest_mimic": ("cardiomegaly", "mimic_cxr"),
    "breast_mip": ("breast", "breast"),
    "sepsis_ava": ("sepsis", "icu"),
    "cad_ffr": ("cad", "coronary"),
}


class Session(KedroSession):
    def __init__(self, session_id: str, **arguments: Any) -> None:
        super().__init__(f"{session_id}-{uuid4().hex[:6]}", **arguments)  # two runs can start in one millisecond

    def run(
        self, pipeline_name: str | None = None, pipeline_names: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        names = sorted([pipeline_name] if pipeline_name else pipeline_names or ["__default__"])
        names = ["rcc" if name == "__default__" else name for name in names]
        own = [OWN_STUDIES[name] for name in names if name in OWN_STUDIES]
        if own:
            self._store["runtime_params"] = {"study": own[0][0], **self._store.get("runtime_params", {})}
        data = data_folder(self._project_path)
        try:
            _require_pipelines(names)
            with RunHooks(data, self.session_id, "+".join(names), {kind for _, kind in own}) as hooks:
                self._hook_manager.register(hooks)
                try:
                    return super().run(None, names, *args, **kwargs)
                except NothingNew as nothing:
                    hooks.nothing_new(str(nothing))
                    return {}
        except ShareDone:
            return {}
        except Exception as error:
            message = explained(error, data, self.session_id)
            if message is None:
                raise
            from_command_line = click.get_current_context(silent=True) is not None
            raise (click.ClickException if from_command_line else InputError)(message) from None


def _require_pipelines(names: list[str]) -> None:
    known = sorted(file.parent.name for file in (Path(__file__).parent / "pipelines").glob("*/__init__.py"))
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"Unknown pipeline {unknown[0]!r}. The pipelines are: {', '.join(known)}.")
