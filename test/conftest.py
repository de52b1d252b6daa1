import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    """Keeps the suite, and the processes that it starts, out of the user's cache."""
    os.environ["PULLBACK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
