"""Who gets which credential or spool ticket, and what revoking one takes with it."""

import os

import pytest

from kuntur.core import credentials, scheduler, spool_access
from kuntur.core.clock import Now
from kuntur.core.state import Caller, Settings
from kuntur.errors import KunturError
from kuntur.protocol.access import Enrol, Issue
from kuntur.protocol.api import SpoolAccess
from kuntur.protocol.courier import PruneSpool, Redeem
from kuntur.protocol.jobs import SPOOLED
from kuntur.protocol.records import Counters, Snapshot

ADMIN, USER, OTHER = Caller("root", is_admin=True), Caller("user"), Caller("other")


@pytest.fixture
def state():
    settings = Settings("pool", "<127.0.0.1:0>", b"secret", multi_user=True)
    return scheduler.start(settings, Snapshot(Counters()), Now(1000.0, 0.0))


def issue(state, caller, kind="user", **options):
    return credentials.issue(state, caller, Issue(kind, 60, **options), os.urandom(credentials.RANDOM_BYTES))


def enrol(state, invite, name="node", previous=""):
    return credentials.enrol(state, invite, Enrol(name, previous), os.urandom(credentials.RANDOM_BYTES))


@pytest.mark.parametrize("wish", [{"kind": "invite"}, {"is_admin": True}, {"user": "other"}])
def test_an_ordinary_user_gets_only_a_plain_token_of_their_own(state, wish):
    with pytest.raises(KunturError, match="administrator"):
        issue(state, USER, **wish)

    token = credentials.find(state, issue(state, USER), "user")
    assert (token.name, token.is_admin) == ("user", False)


def test_a_single_user_pool_has_tokens_for_nobody_else(bench):
    with pytest.raises(KunturError, match="--multi-user"):
        issue(bench.state, ADMIN, user="other")


def test_an_expired_credential_is_refused_before_it_is_swept(state):
    token, invite = issue(state, USER), issue(state, ADMIN, "invite")
    state.now = Now(1060.0, 60.0)
    worker = enrol(state, invite)
    assert credentials.find(state, token, "user")

    state.now = Now(1061.0, 61.0)
    assert (credentials.find(state, token, "user"), enrol(state, invite)) == (None, None)
    credentials.expire(state)
    assert list(state.credentials.values()) == [credentials.find(state, worker, "worker")]


def test_a_user_sees_and_revokes_only_their_own_tokens(state):
    own = credentials.find(state, issue(state, USER), "user")
    theirs = credentials.find(state, issue(state, OTHER), "user")
    enrol(state, issue(state, ADMIN, "invite"), name="user")

    assert credentials.visible_to(state, USER) == [own]
    for target in (theirs.id, "other"):
        with pytest.raises(KunturError, match="No credential of yours"):
            credentials.revoke(state, USER, target)
    assert credentials.revoke(state, USER, "user") == [own]


def test_a_worker_takes_its_invite_with_it_but_not_the_others_that_used_it(state):
    invite = issue(state, ADMIN, "invite")
    bad, good = enrol(state, invite, "bad"), enrol(state, invite, "good")
    credentials.revoke(state, ADMIN, "bad")

    assert enrol(state, invite, "bad", previous=bad) is None
    assert enrol(state, invite, "good", previous=good) == good


def test_credentials_are_bounded_and_workers_use_up_nobodys_share(state, monkeypatch):
    monkeypatch.setattr(credentials, "CREDENTIALS_PER_NAME_MAX", 1)
    monkeypatch.setattr(credentials, "CREDENTIALS_MAX", 2)
    invite = issue(state, ADMIN, "invite")
    enrol(state, invite, "user")
    with pytest.raises(KunturError, match="departed workers"):
        enrol(state, invite)

    issue(state, USER)
    with pytest.raises(KunturError, match="Revoke some"):
        issue(state, USER)


def spooled(bench, caller):
    """Returns a function that asks for a ticket to collect a new cluster of the caller's."""
    request = SpoolAccess(bench.submit(owner=caller.user, **{SPOOLED: "true"}), procs=[0])
    return lambda asker=caller: spool_access.issue_ticket(bench.state, asker, request, os.urandom(20))


def is_good(bench, ticket, output=False):
    return spool_access.redeem(bench.state, Redeem(0, ticket, output)) is not None


def test_a_spool_ticket_is_for_the_owner_alone_once_and_one_way(bench):
    ticket_for = spooled(bench, USER)
    for caller in (OTHER, ADMIN):
        with pytest.raises(KunturError, match="Only they"):
            ticket_for(caller)

    ticket = ticket_for()
    assert [is_good(bench, ticket), is_good(bench, ticket)] == [True, False]
    assert not is_good(bench, ticket_for(), output=True)


def test_unused_spool_tickets_hinder_only_their_holder_and_go_with_a_token(bench):
    ticket_for, others = spooled(bench, USER), spooled(bench, OTHER)
    hoard = [ticket_for() for _ in range(spool_access.UNUSED_TICKETS_PER_USER_MAX)]
    with pytest.raises(KunturError, match="Too many"):
        ticket_for()
    theirs = others()
    issue(bench.state, USER)
    credentials.revoke(bench.state, ADMIN, "user")

    assert [is_good(bench, hoard[0]), is_good(bench, theirs)] == [False, True]


@pytest.mark.parametrize("digits", [30, 5000])
def test_a_log_that_only_looks_spooled_keeps_no_folder(bench, digits):
    bench.submit(UserLog=f'"/spool/{"9" * digits}/log"')
    spool_access.tidy(bench.state)

    assert bench.state.effects == [PruneSpool([1], 1)]
