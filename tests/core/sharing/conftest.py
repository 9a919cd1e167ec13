import pytest

from tests.core.sharing.department import Department


@pytest.fixture
def department(tmp_path):
    """Makes a Department from a configuration."""
    made = []
    yield lambda config="": made.append(Department(tmp_path, config)) or made[0]
    for each in made:
        each.store.close()
