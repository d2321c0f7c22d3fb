import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real test data. Tests that use it are skipped without one."""
    folder = os.environ.get("FUSIONLENS_TEST_DATA")
    if not folder:
        pytest.skip("FUSIONLENS_TEST_DATA is not set")
    return Path(folder).resolve()
