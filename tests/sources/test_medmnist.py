from functools import partial
from hashlib import md5
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

from fusionlens.errors import InputError
from fusionlens.simulation import known_importance
from fusionlens.sources import medmnist
from fusionlens.study.loading import load_study


def write(file, images):
    parts = dict(zip(("train", "val", "test"), np.array_split(images, 3), strict=True))
    labels = {f"{name}_labels": np.arange(len(part))[:, None] % 11 for name, part in parts.items()}
    np.savez(file, **{f"{name}_images": part for name, part in parts.items()}, **labels)
    return file


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(256, size=(600, 28, 28), dtype=np.uint8)


@pytest.fixture
def mirror(tmp_path, images, monkeypatch):
    """A local server of two small files, whose checksums stand for the published ones."""
    (folder := tmp_path / "served").mkdir()
    for name, part in ((medmnist.AXIAL, images[:300]), (medmnist.CORONAL, images[300:])):
        monkeypatch.setitem(medmnist.CHECKSUMS, name, "md5:" + md5(write(folder / name, part).read_bytes()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", folder
        server.shutdown()


@pytest.mark.parametrize("files", [1, 2])
def test_duplicates_within_and_between_files_are_dropped(tmp_path, images, files):
    parts = np.array_split(np.concatenate([images[:5], images, images[:45]]), files)
    sets = medmnist.read_two_sets([write(tmp_path / f"{i}.npz", part) for i, part in enumerate(parts)])
    assert sorted(image.tobytes() for part, _ in sets for image in part) == sorted(map(np.ndarray.tobytes, images))


def test_truncated_and_foreign_files_are_named(tmp_path, images):
    file = write(tmp_path / medmnist.AXIAL, images)
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(InputError, match="not a whole MedMNIST file"):
        medmnist.read_two_sets([file])
    with pytest.raises(InputError, match="28 x 28"):
        medmnist.read_two_sets([write(file, images[:, :14])])


def test_the_setting_downloads_once(mirror, tmp_path, images):
    url, served = mirror
    study = load_study("synthetic", {"data": {"download": True, "url": url, "rows": 200}})
    first = known_importance.index(study, tmp_path)
    assert {image.tobytes() for image in first.arrays["image_2"]} < {image.tobytes() for image in images[300:]}
    for file in served.iterdir():
        file.unlink()
    assert known_importance.index(study, tmp_path).table.equals(first.table)


def test_a_wrong_or_missing_download_leaves_no_file(mirror, tmp_path):
    url, served = mirror
    (served / medmnist.AXIAL).write_bytes(b"something else")
    (served / medmnist.CORONAL).unlink()
    with pytest.raises(InputError, match="discarded"):
        medmnist.download(medmnist.AXIAL, tmp_path / "kept", url)
    with pytest.raises(InputError, match="Could not download"):
        medmnist.download(medmnist.CORONAL, tmp_path / "kept", url)
    assert not list((tmp_path / "kept").iterdir())
