import gzip

import duckdb
import pytest

from fusionlens.errors import InputError
from fusionlens.sources.mimic_tables import connect, find_mimic_table, header, open_table, require_table


def read(file, columns, **options):
    with connect() as connection:
        return open_table(connection, file, columns, **options).fetchall()


def test_tables_are_found_in_any_case_and_depth_but_not_twice(tmp_path):
    (deep := tmp_path / "physionet.org/files/mimiciv/1.0/core").mkdir(parents=True)
    (deep / "PATIENTS.CSV.GZ").touch()
    assert find_mimic_table(tmp_path, "patients") == deep / "PATIENTS.CSV.GZ"
    with pytest.raises(InputError, match=r"no admissions\.csv"):
        require_table(tmp_path, "admissions")
    (tmp_path / "patients.csv").touch()
    with pytest.raises(InputError, match="twice"):
        find_mimic_table(tmp_path, "patients")


def test_columns_go_by_name_and_a_late_quote_is_read(tmp_path):
    (folder := tmp_path / "it's [a] x=1").mkdir()
    (file := folder / "t.csv").write_text('\ufeffTEXT,"ID"\n' + "a,1\n" * 50_000 + '"b, ""c""",2\n', encoding="utf-8")
    rows = read(file, {"id": "INTEGER", "text": "VARCHAR", "error": "INTEGER"}, optional=["error"])
    assert (len(rows), rows[-1]) == (50_001, (2, 'b, "c"', None))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,age\n10000032,old\n", "line 2: column 'age'"),
        (b"id,age\n1,2\n10000032,3,4\n", "line 3"),
        (b"id;age\n10000032;3\n", "separated by commas"),
    ],
)
def test_a_bad_row_is_never_skipped_or_quoted(tmp_path, content, cause):
    (file := tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause) as error:
        read(file, {"id": "BIGINT", "age": "INTEGER"})
    assert "10000032" not in str(error.value)


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    whole = gzip.compress(b"id\n" + b"".join(b"%d\n" % number for number in range(100_000)))
    (file := tmp_path / "t.csv.gz").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="damaged"):
        read(file, {"id": "BIGINT"})


def test_a_download_that_ends_at_a_line_break_is_refused_too(tmp_path):
    whole = gzip.compress(b"id\n" + b"".join(b"%d\n" % number for number in range(100_000)), compresslevel=0)
    (file := tmp_path / "t.csv.gz").write_bytes(whole[: whole.index(b"\n50000\n") + 1])
    with pytest.raises(InputError, match=r"t\.csv\.gz is damaged or cut short"):
        read(file, {"id": "BIGINT"})


def test_an_intact_table_is_not_called_damaged_for_another_failure(tmp_path):
    resource = pytest.importorskip("resource")
    (file := tmp_path / "t.csv").write_text("id\n1\n")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(duckdb.IOException, match="Too many open files"), connect() as connection:
        table = open_table(connection, file, {"id": "BIGINT"})
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            with pytest.raises(OSError, match="Too many open files"):
                header(file)
            with pytest.raises(OSError, match="Too many open files"):
                find_mimic_table(tmp_path, "t")
            table.fetchall()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with pytest.raises(duckdb.InvalidInputException, match="ours"), connect() as connection:
        connection.execute("SELECT error('ours')").fetchall()
