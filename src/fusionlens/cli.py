"""The `fusionlens` command. Kedro also offers the commands of `cli` inside a checkout."""

import os
from pathlib import Path

import click

from fusionlens.tracking.commands import COMMANDS, plain_errors


@click.group(name="fusionlens", commands=COMMANDS)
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

    with plain_errors():
        write_stand_in(study, folder, seed=seed, **({"patients": patients} if patients else {}))
    click.echo(f"Wrote simulated files. Use them with source={folder}")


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
