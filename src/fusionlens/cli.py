"""The `fusionlens` command. Kedro also offers the commands of `cli` inside a checkout."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from fusionlens.errors import InputError
from fusionlens.storage import pruning, runs


@click.group(name="fusionlens")
def cli() -> None:
    """Audit clinical classifiers that fuse images with tabular inputs."""


@cli.command("stand-in")
@click.argument("study")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--patients", type=click.IntRange(min=1), help="How many to simulate.")
@click.option("--seed", default=0, show_default=True)
def stand_in(study: str, folder: Path, patients: int | None, seed: int) -> None:
    """Write simulated raw files in the format of STUDY's data set to FOLDER."""
    from fusionlens.simulation.stand_ins import write_stand_in

    with _plain_errors():
        write_stand_in(study, folder, seed=seed, **({"patients": patients} if patients else {}))
    click.echo(f"Wrote simulated files. Use them with source={folder}")


@cli.command()
@click.argument("study", default="synthetic")
@click.option("--to", type=int, metavar="VERSION", help="Any registered version, also a rejected or a newer one.")
def rollback(study: str, to: int | None) -> None:
    """Make the model that STUDY's champion replaced the champion again."""
    from fusionlens.tracking.registry import Registry

    registry = Registry(runs.data_folder(Path.cwd()), study)
    with _plain_errors(), runs.gate(registry.data):  # keeps `prune` out
        old, new = registry.roll_back(to)
    before = f", in place of version {old}" if old and old != new else ""
    click.echo(f"Version {new} of {registry.name} is the champion{before}.")


@cli.command()
@click.option("--keep", default=2, show_default=True, type=click.IntRange(min=0), help="Newest versions of each step.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def prune(keep: int, dry_run: bool) -> None:
    """Remove old versions from the data folder. What scoring or a rollback needs always stays."""
    from fusionlens.tracking.registry import Registry

    data = runs.data_folder(Path.cwd())
    if not data.is_dir():
        raise click.ClickException(f"There is no data folder at {data}.")
    with _plain_errors(), runs.gate(data):
        if alive := sum(runs.runs(data).values()):
            raise InputError(f"Nothing was removed, as runs are using {data} ({alive} now). Try again after them.")
        needs = [Registry(data, study.name).needs() for study in data.glob("06_models/*")]
        protected, spared = ([folder for need in needs for folder in need[part]] for part in (0, 1))
        paths = pruning.obsolete(data, keep=keep, protected=protected, spared=spared)
        folders, size = [path for path in paths if path.is_dir()], pruning.size(paths)
        if dry_run:
            click.echo("".join(f"{folder}\n" for folder in folders), nl=False)
        else:
            pruning.remove(paths)
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(folders):,} old results, {size / 1e6:,.1f} MB.")


@cli.command("mlflow")
@click.option("--port", default=5000, show_default=True)
def mlflow_ui(port: int) -> None:
    """Show this folder's runs in MLflow, on this machine only."""
    from fusionlens.tracking.client import connected, tracking_uri

    data = runs.data_folder(Path.cwd())
    if (uri := tracking_uri(data)).startswith("http"):
        raise click.ClickException("MLFLOW_TRACKING_URI names a server: open that address in a browser.")
    with _plain_errors(), connected(data):
        click.echo(f"Open http://127.0.0.1:{port}")
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--backend-store-uri", uri, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    os.execv(
        sys.executable,
        [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            *options,
            "--default-artifact-root",
            str(data / "mlflow" / "artifacts"),
        ],
    )


@cli.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Run a pipeline. This is Kedro's own command, except that --params keeps values as typed."""
    from fusionlens.study.loading import SHIPPED_CONF

    if not Path("conf/logging.yml").exists():
        os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(SHIPPED_CONF / "logging.yml"))
    from kedro.framework.project import configure_project

    from fusionlens.project.command import run_command

    configure_project("fusionlens")
    command = run_command()
    with command.make_context("run", list(arguments), parent=click.get_current_context().parent) as context:
        command.invoke(context)


def main() -> None:
    cli()


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise click.ClickException(str(error)) from None
