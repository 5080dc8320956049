import pytest
from hypothesis import HealthCheck, settings

from nightkv.store import Store

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
pytest.register_assert_rewrite("support.installs", "support.serving")

# These files start first, so that none of them is left to run alone at the end.
LONGEST = [
    "test_spark",
    "test_install",
    "test_builds",
    "test_container",
    "test_bucket",
    "test_docs",
]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def store(root):
    return Store(root / "shop")
