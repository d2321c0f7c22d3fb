"""The connection to MLflow."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from filelock import FileLock

from fusionlens.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient


def tracking_uri(data: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{data.resolve() / 'mlflow' / 'mlflow.db'}"


@contextmanager
def connected(data: Path) -> Iterator["MlflowClient"]:
    """A client for a short exchange. Runs on one data folder take turns, as two must not set up the store at once."""
    # MLflow's own defaults keep trying a dead server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    logging.getLogger("urllib3").setLevel(logging.ERROR)
    uri = tracking_uri(data)
    (data / "mlflow").mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(data / "mlflow" / ".lock", is_singleton=True):
            if not os.environ.get("MLFLOW_TRACKING_URI"):
                _create_store(data / "mlflow" / "mlflow.db")
            yield MlflowClient(uri, uri)
    except (MlflowException, SQLAlchemyError) as error:
        address = urlsplit(uri)
        place = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"  # without any password
        if "Max retries exceeded" in str(error) or "timeout exception" in str(error):
            raise InputError(
                f"The MLflow server at {place} cannot be reached. Start it, or unset MLFLOW_TRACKING_URI."
            ) from error
        raise InputError(f"MLflow at {place} failed: {str(error).splitlines()[0].replace(uri, place)}") from error


def _create_store(file: Path) -> None:
    """MLflow sets up its tables in many steps, and cannot carry on from a kill among them."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine

    from fusionlens.storage.atomic import atomic_write

    if not file.exists():
        with atomic_write(file) as partial:
            engine = create_engine(f"sqlite:///{partial}")
            _initialize_tables(engine)
            engine.dispose()
