"""Where the configuration lies: in a checkout, in a packaged archive, or in the installed package."""

import shutil
import tarfile
import zipfile
from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.storage.atomic import temporary_folder
from fusionlens.study.loading import SHIPPED_CONF


def conf_folder(source: str) -> Path:
    """`source` as a folder. An archive, as `kedro package` writes one, is unpacked."""
    if "://" in source and not source.startswith("file://"):
        raise InputError("--conf-source takes a folder or an archive on this machine. Download it first.")
    path = Path(source.removeprefix("file://")).resolve()
    if not path.is_file():
        return path
    folder = temporary_folder()
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    elif zipfile.is_zipfile(path):
        shutil.unpack_archive(path, folder, "zip")
    for conf in (folder, *sorted(folder.iterdir())):
        if (conf / "base").is_dir():
            return conf
    raise InputError(f"{path} is not a tar or zip archive of a conf folder, with `base` in it.")


def base_folder(conf: Path) -> Path:
    """The project's `base`. One without a catalog is laid over the shipped one."""
    own = conf / "base"
    if (own / "catalog.yml").exists():
        return own
    if not own.is_dir():
        return SHIPPED_CONF / "base"
    joined = temporary_folder()
    for folder in (SHIPPED_CONF / "base", own):
        for file in filter(Path.is_file, folder.rglob("*")):
            copy = joined / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return joined
