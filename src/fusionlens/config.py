"""Kedro configuration for a checkout, and for an installed package in any folder."""

from pathlib import Path
from typing import Any

from kedro.config import OmegaConfigLoader
from omegaconf.resolvers import oc

from fusionlens.study.loading import SHIPPED_CONF

RUN_PARAMETERS = ("study", "new")


class ConfigLoader(OmegaConfigLoader):
    """Where the project has no catalog of its own, the shipped `conf/base` stands in."""

    def __init__(
        self, conf_source: str, env: str | None = None, runtime_params: dict[str, Any] | None = None, **_: Any
    ) -> None:
        self.own = Path(conf_source).resolve()
        base = (self.own if (self.own / "base" / "catalog.yml").exists() else SHIPPED_CONF) / "base"
        self.overlay = self.own / (env or "local")
        super().__init__(
            str(base.parent),
            runtime_params=runtime_params,
            base_env=str(base),
            default_run_env=str(self.overlay if env or self.overlay.is_dir() else base),
            custom_resolvers={"oc.env": oc.env},
        )

    def __getitem__(self, key: str) -> dict[str, Any]:
        found = super().__getitem__(key)
        if key == "catalog":
            project = self.own.parent
            folders = (self.overlay / "studies", self.own / "base" / "studies", project / "studies", project)
            found["study"] |= {
                "overrides": {name: value for name, value in self["parameters"].items() if name not in RUN_PARAMETERS},
                "folders": [str(folder) for folder in folders],
            }
        return found
