import pytest

from tests.core.bench import Bench
from tests.core.stage import Stage


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "store")
    yield made
    made.store.close()


@pytest.fixture
def stage(tmp_path):
    made = Stage(tmp_path / "store")
    yield made
    made.store.close()
