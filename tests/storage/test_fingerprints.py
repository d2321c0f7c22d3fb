import os

from fusionlens.storage.fingerprints import installed_decoders, listing


def write(file, content):
    """With the size and time of every other file."""
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content)
    os.utime(file, ns=(10**18, 10**18))


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_changes_that_keep_sizes_and_times_are_noticed(tmp_path):
    files = [tmp_path / "left/scan", tmp_path / "right/scan"]
    for file, content in zip(files, (b"1", b"2"), strict=True):
        write(file, content)

    def later(change):
        """Until the file system's clock has ticked."""
        before = files[0].stat().st_ctime_ns
        while files[0].stat().st_ctime_ns == before:
            change()

    changes = {
        "folders swapped": lambda: swap(files[0].parent, files[1].parent),
        "files swapped": lambda: swap(*files),
        "overwritten": lambda: later(lambda: write(files[0], b"3")),
        "locked": lambda: later(lambda: files[0].chmod(0)),
        "unlocked": lambda: later(lambda: files[0].chmod(0o600)),
    }
    for name, change in changes.items():
        before = listing(files)
        assert listing(files) == before
        change()
        assert listing(files) != before, name


def test_an_installed_decoder_is_noticed(tmp_path, monkeypatch):
    before = installed_decoders()
    (tmp_path / "jpeg_ls.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert set(installed_decoders()) == {*before, "jpeg_ls"}
