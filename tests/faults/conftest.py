import pytest

from tests.support.hosts import switch

pytest.register_assert_rewrite("tests.faults.lab")

from tests.faults.lab import Lab  # noqa: E402


@pytest.fixture
def lab(net):
    """A scheduler on a host of its own. The test adds the machines."""
    with switch() as hosts:
        made = Lab(hosts, net)
        try:
            yield made
        finally:
            made.close()
