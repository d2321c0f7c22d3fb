"""A Kedro runner on Dask: `kedro run --runner=fusionlens.runner.DaskRunner`."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from joblib import cpu_count, parallel_config
from kedro.framework.hooks.manager import _create_hook_manager
from kedro.io import CatalogProtocol, DataCatalog
from kedro.pipeline import Node, Pipeline
from kedro.runner import AbstractRunner
from kedro.runner.task import Task

from fusionlens.datasets import StepDataset
from fusionlens.errors import InputError
from fusionlens.failures import causes
from fusionlens.pipelines.steps import GPU, LOCAL, SPREAD

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

RESOURCE = "GPU"


class DaskRunner(AbstractRunner):
    """Runs each node on a worker. All workers must see the data folder and the source at the same paths.

    Args:
        address: a scheduler to join. Without one, a cluster is started on this machine.
        workers: the size of that cluster.
        wait: seconds to wait for the scheduler, and for its first worker.
    """

    def __init__(self, address: str | None = None, workers: int = 2, wait: float = 600, is_async: bool = False) -> None:
        super().__init__(is_async=False)
        self.address, self.workers, self.wait = address, workers, wait
        self._executor: Executor | None = None

    def _get_executor(self, max_workers: int) -> Executor | None:
        return self._executor

    def _run(
        self, pipeline: Pipeline, catalog: CatalogProtocol, hook_manager: Any = None, run_id: str | None = None
    ) -> None:
        with self._client() as client:
            self._executor = _Dispatcher(client, len(pipeline.nodes))
            super()._run(pipeline, catalog, hook_manager, run_id)

    @contextmanager
    def _client(self) -> Iterator["Client"]:
        try:
            import dask
            from distributed import Client, LocalCluster
        except ImportError as error:
            raise InputError("The Dask runner needs the `dask` extra: pip install '.[dask]'.") from error

        logging.getLogger("distributed").setLevel(logging.ERROR)
        with ExitStack() as stack:
            cluster = self.address
            if cluster is None:
                import torch

                threads = {
                    f"distributed.nanny.pre-spawn-environ.{name}_NUM_THREADS": max(1, cpu_count() // self.workers)
                    for name in ("OMP", "MKL")
                }
                stack.enter_context(
                    dask.config.set({"distributed.worker.daemon": False, **threads})
                )  # DDP starts processes
                local = LocalCluster(
                    n_workers=self.workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",  # None would still open port 8787
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=None,
                    resources={RESOURCE: 1} if torch.cuda.is_available() else None,
                    silence_logs=logging.ERROR,
                )
                cluster = stack.enter_context(local)
            try:
                client = stack.enter_context(Client(cluster, timeout=min(self.wait, 30), set_as_default=False))
                client.wait_for_workers(1, timeout=self.wait)
            except OSError as error:
                raise InputError(
                    f"The Dask scheduler at {self.address} cannot be reached, or has no workers."
                ) from error
            yield client


class _Dispatcher(ThreadPoolExecutor):
    """A thread waits for each node, so that Kedro's own scheduling loop drives the cluster."""

    def __init__(self, client: "Client", nodes: int) -> None:
        super().__init__(nodes)
        self.client, self.topic = client, f"fusionlens-{uuid4().hex}"
        client.subscribe_topic(self.topic, _relay)

    def submit(self, task: Any, /, *_: Any, **__: Any) -> Future[Any]:
        return super().submit(self._dispatch, task)

    def __exit__(self, *_: object) -> None:
        self.shutdown(wait=False)  # after a failure, closing the client cancels the other nodes

    def _dispatch(self, task: Task) -> Node:
        node = task.node
        datasets = {name: task.catalog.get(name) for name in (*node.inputs, *node.outputs)}
        if LOCAL in node.tags or not all(isinstance(datasets[name], StepDataset) for name in node.outputs):
            return task.execute()
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        gpus = [at for at, worker in workers.items() if GPU in node.tags and worker["resources"].get(RESOURCE)]
        resources = {RESOURCE: 1} if gpus else None
        key = f"{node.name}-{uuid4().hex}"
        refusal = self.client.submit(_execute, node, datasets, gpus, self.topic, key=key, resources=resources).result()
        if refusal is not None:
            raise refusal
        return node


def _execute(node: Node, datasets: dict[str, Any], gpus: list[str], topic: str) -> InputError | None:
    """On a worker. Bad input is returned, as Dask would log a traceback for it."""
    package, sender = logging.getLogger("fusionlens"), _Sender(topic)
    package.setLevel(logging.INFO)
    package.addHandler(sender)
    package.propagate = False  # a local worker shares the run's terminal, and would say everything twice
    preferred = {"workers": gpus, "allow_other_workers": True} if gpus else {}
    try:
        with parallel_config("dask", n_jobs=-1, **preferred) if SPREAD in node.tags else nullcontext():
            Task(node, DataCatalog(datasets), is_async=False, hook_manager=_create_hook_manager()).execute()
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, InputError):
                return cause
        raise
    finally:
        package.removeHandler(sender)
    return None


class _Sender(logging.Handler):
    """Sends one node's log records to its own run, and not to other runs that share the worker."""

    def __init__(self, topic: str) -> None:
        from distributed import get_worker

        super().__init__()
        self.topic, self.worker, self.thread = topic, get_worker(), threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            fields = {"name": record.name, "levelno": record.levelno, "history": getattr(record, "history", None)}
            self.worker.log_event(self.topic, fields | {"msg": record.getMessage()})


def _relay(event: tuple[float, dict[str, Any]]) -> None:
    record = logging.makeLogRecord(event[1])
    logging.getLogger(record.name).handle(record)
