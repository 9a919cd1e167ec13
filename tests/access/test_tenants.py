"""Which uid a job gets when it does not run as its owner."""

import pytest
from msgspec.structs import replace

from kuntur.errors import KunturError
from kuntur.protocol.link import AccountKind, Start
from kuntur.protocol.resources import Resources
from kuntur.settings import load_settings
from kuntur.system.home import Home
from kuntur.worker import tenants
from kuntur.worker.sandboxes import Sandbox


@pytest.fixture
def starting_at(tmp_path):
    settings = load_settings(Home(str(tmp_path)), None)
    return lambda first: tenants.Tenants(replace(settings, first_slot_uid=first), 0, [str(tmp_path)])


def house(landlord, owner, others=()):
    order = Start(1, owner, 1, Resources(1, 1, 1), {}, None, 20, 0, AccountKind.SLOT)
    return Sandbox(order, landlord.place_for(order, b"/sandbox", others))


def test_a_uid_serves_one_run_at_a_time_and_one_owner_while_there_are_others(starting_at, monkeypatch):
    monkeypatch.setattr(tenants, "SLOT_UIDS_EACH", 4)  # The last is for container images.
    landlord = starting_at(tenants.SLOT_UIDS_FIRST)
    first = house(landlord, "one")
    second = house(landlord, "one", [first])
    third = house(landlord, "two")

    assert len({sandbox.place.account.uid for sandbox in (first, second, third)}) == 3
    assert house(landlord, "one").place == first.place
    assert house(landlord, "three", [first, third]).place == second.place
    with pytest.raises(KunturError, match="no slot uid"):
        house(landlord, "one", [first, second, third])


def test_a_number_that_names_an_account_is_never_a_slots(starting_at, monkeypatch):
    monkeypatch.setattr(tenants, "SLOT_UIDS_EACH", 2)

    with pytest.raises(KunturError, match="no slot uid"):
        house(starting_at(65534), "one")


def test_a_range_that_reaches_the_uid_for_no_change_is_refused(starting_at, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)

    assert "KUNTUR_FIRST_SLOT_UID is too large" in starting_at((1 << 32) - 5).obstacle()
