"""Kedro's settings for this project."""

import warnings

from fusionlens.project.config import ConfigLoader
from fusionlens.project.hooks import RunHooks, StepHooks
from fusionlens.project.session import Session

HOOKS = (RunHooks(), StepHooks())
CONFIG_LOADER_CLASS = ConfigLoader
SESSION_CLASS = Session
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro_telemetry")

warnings.filterwarnings("ignore", "Option '--pipeline' is deprecated")
warnings.filterwarnings("ignore", r"register_new_resolver\(\) is deprecated")  # from inside Kedro
warnings.filterwarnings("ignore", module="pydicom")  # it quotes the values of odd headers, which can name a patient
warnings.filterwarnings("ignore", "A worker stopped while")  # joblib renews a worker that grew; no job is lost
