import sys

import numpy as np
import psutil
import pytest

from fusionlens.storage.mapped import each_row, take_rows


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's shared pages")
def test_large_rows_are_read_whole_and_do_not_stay_in_memory(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(40, dtype=np.uint8)[:, None].repeat(2**20 + 7, 1))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="c")
    before = psutil.Process().memory_info().shared
    assert [row.min() for row in each_row(rows)] == list(range(40))
    assert [take_rows(rows, np.array([place])).max() for place in range(40)] == list(range(40))
    assert psutil.Process().memory_info().shared - before < rows.nbytes / 4
