"""The `fusionlens` command. Kedro also offers the commands of `cli` inside a checkout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from fusionlens.errors import InputError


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


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Run a pipeline, with the options of `kedro run`."""
    from fusionlens.study.loading import SHIPPED_CONF

    if not Path("conf/logging.yml").exists():
        os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(SHIPPED_CONF / "logging.yml"))
    from kedro.framework.cli.project import run as kedro_run
    from kedro.framework.project import configure_project

    configure_project("fusionlens")
    kedro_run.main(arguments, prog_name="fusionlens run")


def main() -> None:
    cli.add_command(run)  # not in `cli` from the start, where it would replace Kedro's own
    cli()


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise click.ClickException(str(error)) from None
