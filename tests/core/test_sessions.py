"""Links and browsers' sessions."""

import os

from kuntur.core import credentials, sessions
from kuntur.core.state import Caller
from kuntur.protocol.access import Issue

ANA = Caller("ana")


def random():
    return os.urandom(credentials.RANDOM_BYTES)


def link(stage, token=""):
    return sessions.issue_link(stage.state, ANA, token, random())


def test_a_link_is_good_once_and_briefly_and_is_no_session_or_token(stage):
    first, late = link(stage), link(stage)
    assert sessions.find(stage.state, first) is None
    session = sessions.begin(stage.state, first, random())
    assert sessions.begin(stage.state, first, random()) is None
    assert sessions.begin(stage.state, session, random()) is None
    assert not any(credentials.find(stage.state, each, "user") for each in (late, session))
    stage.wait(700, step=700)
    assert sessions.begin(stage.state, late, random()) is None
    stage.restart()
    assert sessions.find(stage.state, session).name == "ana"


def test_a_session_ends_with_the_token_that_asked_for_it(stage):
    token = credentials.issue(stage.state, ANA, Issue("user", 60), random())
    session = sessions.begin(stage.state, link(stage, token), random())
    assert sessions.find(stage.state, session)
    credentials.revoke(stage.state, ANA, token.partition(".")[0])
    assert sessions.find(stage.state, session) is None


def test_a_users_oldest_links_make_way(stage):
    for _ in range(2 * sessions.PER_USER_MAX):
        newest = link(stage)
    assert len(stage.state.credentials) == sessions.PER_USER_MAX
    assert sessions.begin(stage.state, newest, random())
