"""The commands that look after the registry and the data folder: rollback, prune, purge and mlflow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusionlens.errors import InputError
from fusionlens.storage import runs
from fusionlens.tracking.client import DEFAULT_PORT
from fusionlens.tracking.entries import WITHHELD

if TYPE_CHECKING:
    from fusionlens.tracking.registry import Registry


@click.command()
@click.argument("study", default="synthetic")
@click.option("--to", type=int, metavar="VERSION", help="Any registered version, also a rejected or a newer one.")
@click.option("--model", metavar="ID", help="Any model in the data folder, by its id. It is registered if need be.")
def rollback(study: str, to: int | None, model: str | None) -> None:
    """Make the model that STUDY's champion replaced the champion again."""
    from fusionlens.tracking.registry import Registry
    from fusionlens.tracking.rollback import roll_back, roll_back_to_model
    from fusionlens.tracking.upgrade import upgrade_registries

    if to is not None and model:
        raise click.UsageError("Give --to or --model, not both.")
    registry = Registry(runs.data_folder(Path.cwd()), study)
    with plain_errors(), runs.gate(registry.data):  # keeps `prune` out
        upgrade_registries(registry.data)
        old, new = roll_back_to_model(registry, model) if model else roll_back(registry, to)
        replaced = f", in place of version {old}" if old and old != new else ""
        click.echo(f"Version {new} of {registry.name} is the champion{replaced}.")
        _warn_if_unservable(registry)


@click.command()
@click.option("--keep", default=2, show_default=True, type=click.IntRange(min=0), help="Newest versions of each step.")
@click.option("--scores", is_flag=True, help="Also remove old scores, which are otherwise kept as records.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def prune(keep: int, scores: bool, dry_run: bool) -> None:
    """Remove old versions from the data folder. What scoring or a rollback needs always stays."""
    from fusionlens.storage import pruning
    from fusionlens.tracking.model_folders import studies_with_models
    from fusionlens.tracking.registry import Registry
    from fusionlens.tracking.retention import protected_models, spared_models
    from fusionlens.tracking.upgrade import upgrade_registries

    data = runs.data_folder(Path.cwd())
    if not data.is_dir():
        raise click.ClickException(f"There is no data folder at {data}.")
    with plain_errors(), _alone(data):
        if not dry_run:
            upgrade_registries(data)
        protected, spared = [], []
        for study in studies_with_models(data):
            protected += protected_models(Registry(data, study))
            spared += spared_models(Registry(data, study))
        paths = pruning.obsolete(data, keep=keep, protected=protected, spared=spared, keep_scores=not scores)
        folders = [path for path in paths if path.is_dir()]
        megabytes = pruning.size(paths) / 1e6
        if dry_run:
            for folder in folders:
                click.echo(folder)
        else:
            pruning.remove(paths)
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(folders):,} old results, {megabytes:,.1f} MB.")


@click.command()
@click.argument("study")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def purge(study: str, dry_run: bool) -> None:
    """Move STUDY's models and reports of the first release out of MLflow, as they can single out patients."""
    from fusionlens.tracking import purge as purging
    from fusionlens.tracking.client import store_address
    from fusionlens.tracking.packaging import how_to_serve_again
    from fusionlens.tracking.registry import Registry
    from fusionlens.tracking.upgrade import upgrade_registries

    registry = Registry(runs.data_folder(Path.cwd()), study)
    if not registry.data.is_dir():
        raise click.ClickException(f"There is no data folder at {registry.data}, which would keep what is removed.")
    with plain_errors(), _alone(registry.data):
        if not dry_run:
            upgrade_registries(registry.data)
        artifacts = purging.unsafe_artifacts(registry)
        for artifact in artifacts:
            version = f" (version {artifact.entry.number})" if artifact.entry else ""
            click.echo(f"Run {artifact.run}: {artifact.name}{version}")
            if not dry_run:
                purging.remove_artifact(registry, artifact)
        store = f"MLflow ({store_address(registry.data)})"
        if artifacts:
            verb = "Would move" if dry_run else "Moved"
            click.echo(f"{verb} these {len(artifacts):,} from {store} to {purging.purged_folder(registry)}.")
        else:
            click.echo(f"{store} holds no model or report of study {study} from the first release.")
        champion = registry.champion()
        if dry_run and champion and champion in [artifact.entry for artifact in artifacts]:
            click.echo(f"The champion could then no longer be served from MLflow. {how_to_serve_again(study)}")
        _warn_if_unservable(registry)


@click.command("mlflow")
@click.option("--port", default=DEFAULT_PORT, show_default=True)
def mlflow_ui(port: int) -> None:
    """Show this folder's runs in MLflow, on this machine only."""
    from fusionlens.tracking.client import on_a_server, store_address, tracking_uri
    from fusionlens.tracking.experiments import experiments_by_study, runs_page
    from fusionlens.tracking.local_store import artifact_root
    from fusionlens.tracking.upgrade import upgrade_registries

    data = runs.data_folder(Path.cwd())
    with plain_errors():
        experiments = experiments_by_study(data)
        upgrade_registries(data)
    for study, experiment in experiments.items():
        click.echo(f"Runs of {study}: {runs_page(data, experiment, port)}")
    if on_a_server(data):
        raise click.ClickException(f"MLFLOW_TRACKING_URI names a server: open {store_address(data)} in a browser.")
    if not experiments:
        click.echo(f"There are no runs yet. MLflow is at http://127.0.0.1:{port}")

    from mlflow.cli import cli as mlflow_cli

    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    store = [f"--backend-store-uri={tracking_uri(data)}", f"--default-artifact-root={artifact_root(data).as_uri()}"]
    server = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--no-serve-artifacts"]
    mlflow_cli.main(["server", *store, *server], prog_name="mlflow")


COMMANDS = (rollback, prune, purge, mlflow_ui)


def _warn_if_unservable(registry: "Registry") -> None:
    from fusionlens.tracking.packaging import how_to_serve_again

    champion = registry.champion()
    if champion and champion.files == WITHHELD:
        click.echo(
            f"The champion, version {champion.number}, scores from the data folder, but cannot be served from MLflow. "
            + how_to_serve_again(registry.study)
        )


@contextmanager
def _alone(data: Path) -> Iterator[None]:
    """Refuses while a run is alive, and lets none start."""
    with runs.gate(data):
        if alive := sum(runs.runs(data).values()):
            raise InputError(f"Nothing was removed, as runs are using {data} ({alive} now). Try again after them.")
        yield


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends a command with the message of an `InputError`, and no traceback."""
    try:
        yield
    except InputError as error:
        raise click.ClickException(str(error)) from None
