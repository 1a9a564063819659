import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real traffic (`data/`) and sensor samples (`formats/`)."""
    folder = os.environ.get("SIFTWATCH_TEST_DATA")
    if not folder:
        pytest.skip("SIFTWATCH_TEST_DATA does not name the folder of real traffic")
    return Path(folder)
