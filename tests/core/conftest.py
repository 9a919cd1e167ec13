import pytest

from tests.core.bench import Bench


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "store")
    yield made
    made.store.close()
