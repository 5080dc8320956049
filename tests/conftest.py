import gc

import pytest
from hypothesis import HealthCheck, settings

from nightkv.store import Store

# Tasks that run in this process get one thread, as in a worker. On small frames that is quicker.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("POLARS_MAX_THREADS", "1")
    import polars

    polars.thread_pool_size()  # this starts the pool, before the variable goes

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
pytest.register_assert_rewrite(
    "support.contract", "support.installs", "support.model", "support.serving"
)

# These files start first, so that none of them is left to run alone at the end.
LONGEST = [
    "test_spark",
    "test_builds",
    "test_container",
    "test_bucket",
    "test_docs",
]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    gc.freeze()  # or each full collection walks through all the libraries that tests import


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def store(root):
    return Store(root / "shop")
