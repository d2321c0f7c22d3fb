"""Kedro configuration for a checkout, for an installed package in any folder, and for a packaged archive."""

import logging
import traceback
from pathlib import Path
from typing import Any

from kedro.config import OmegaConfigLoader
from kedro.utils import find_kedro_project
from omegaconf.resolvers import oc

from fusionlens.errors import InputError
from fusionlens.project.conf_folders import base_folder, conf_folder
from fusionlens.project.datasets.answers import answer_entries
from fusionlens.project.overrides import STUDY_KEYS, KeyPath, Overrides, flattened, nested
from fusionlens.storage.runs import data_folder
from fusionlens.study.loading import read_file, study_folders

log = logging.getLogger(__name__)

DEFAULT_STUDY = "synthetic"


class ConfigLoader(OmegaConfigLoader):
    """Adds to Kedro's loader what studies need.

    Parameters that are keys of a study override its settings, and keep their codes as typed. All others are ordinary
    Kedro parameters. Where the project has no catalog of its own, the shipped `conf/base` stands in.
    """

    def __init__(
        self, conf_source: str, env: str | None = None, runtime_params: dict[str, Any] | None = None, **options: Any
    ) -> None:
        project = find_kedro_project(Path.cwd()) or Path.cwd()
        conf = conf_folder(str(conf_source))
        self.base = base_folder(conf)
        self.overlay = conf / (env or options.get("default_run_env") or "local")
        if env and not self.overlay.is_dir():
            raise InputError(f"{conf_source} has no environment {env!r}.")
        self.study_folders = study_folders(conf, self.overlay, project)
        options |= {
            "base_env": str(self.base),
            "default_run_env": str(self.overlay if self.overlay.is_dir() else self.base),
            "custom_resolvers": {"oc.env": oc.env, **options.get("custom_resolvers", {})},
        }
        super().__init__(str(conf), runtime_params=dict(runtime_params or {}), **options)

        self.typed = dict(runtime_params or {})
        self.standing_overlay = self._read_as_typed(self.overlay)
        self.standing = self._read_as_typed(self.base) | self.standing_overlay
        study = self.typed.get("study") or _study_for_viz(data_folder(project)) or self.standing.get("study")
        self.runtime_params["study"] = str(study or DEFAULT_STUDY)  # the catalog's paths read it from there

    def __getitem__(self, key: str) -> dict[str, Any]:
        if key == "parameters":
            return self._parameters()
        if key == "catalog":
            return self._catalog()
        return super().__getitem__(key)

    def _read_as_typed(self, folder: Path) -> dict[str, Any]:
        """A folder's parameters files, with codes as typed and interpolations unresolved."""
        values: dict[KeyPath, Any] = {}
        for file in sorted(folder.rglob("*")):
            parts = file.relative_to(folder).parts
            is_parameters = parts[0].startswith("parameters") or parts[-1].startswith("parameters")
            is_hidden = any(part.startswith(".") for part in parts)
            if is_parameters and not is_hidden and file.suffix in (".yml", ".yaml", ".json"):
                settings = read_file(file) or {}
                if not isinstance(settings, dict):
                    raise InputError(f"{file} must hold parameters by name.")
                values |= flattened(settings)
        return nested(values)

    def _parameters(self) -> dict[str, Any]:
        parameters = super().__getitem__("parameters")
        # Kedro lays typed keys over each environment apart, so one that lacks their siblings would drop those.
        base = self.load_and_merge_dir_config(str(self.base), self.config_patterns["parameters"], "parameters", set())
        parameters |= {key: base[key] for key in self.typed if key in base and key not in self.standing_overlay}
        new = self.typed.get("new", self.standing.get("new"))
        if "${" not in str(new):
            parameters["new"] = new
        return parameters

    def _overrides(self) -> Overrides:
        standing = flattened({key: value for key, value in self.standing.items() if key in STUDY_KEYS})
        interpolated = [path for path, value in standing.items() if "${" in str(value)]
        if interpolated:
            resolved = flattened(self["parameters"])
            for path in interpolated:
                del standing[path]
                standing |= {below: value for below, value in resolved.items() if below[: len(path)] == path}
        return Overrides(nested(standing), {key: value for key, value in self.typed.items() if key in STUDY_KEYS})

    def _catalog(self) -> dict[str, Any]:
        catalog = super().__getitem__("catalog")
        answers = answer_entries(catalog.pop("answers"))
        catalog = answers | catalog
        overrides = self._overrides()
        catalog["study"] |= {"overrides": overrides, "folders": [str(folder) for folder in self.study_folders]}
        catalog["overrides"] |= {"overrides": overrides}
        return catalog


def _study_for_viz(data: Path) -> str | None:
    """If Kedro-Viz is the caller, the study with the newest report. No hook could choose it: none is run."""
    callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
    if not any(name.startswith("kedro_viz.") for name in callers):
        return None
    reports = list(data.glob("08_reporting/*/report.html"))
    if not reports:
        return None
    study = max(reports, key=lambda report: report.stat().st_mtime_ns).parent.name
    log.info("Showing study %s, which has the newest report. Add --params=study=NAME for another.", study)
    return study
