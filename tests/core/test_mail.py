"""Who is told what by mail."""

import pytest
from msgspec import msgpack

from kuntur.core import admission, mail
from kuntur.core.mail import MailRules
from kuntur.core.scheduler import CourierStarted
from kuntur.protocol.api import Submit
from kuntur.protocol.courier import LogWritten
from kuntur.protocol.link import Cause, Hold
from kuntur.protocol.mail import Letter, Postage, SendMail
from tests.core.bench import ids
from tests.language.submitting import echo

RULES = MailRules(Postage("pool@example.org", "mail.example.org"), "example.org")


@pytest.fixture(autouse=True)
def _can_send(stage):
    stage.configure(mail=RULES)
    stage.join(cpus=4)


def delivered(stage):
    letters = []
    while orders := stage.sent(SendMail):
        for order in orders:
            letters.append(
                (order.path.decode().removeprefix("mailto:"), msgpack.decode(order.letter, type=Letter))
            )
            stage.hear(LogWritten(order.owner, order.path, 0))
    return letters


@pytest.mark.parametrize(
    ("notification", "told"),
    [
        (0, ""),
        (
            1,
            "0 exited with code 0|1 exited with code 3|2 was held (code 6)|3 was held (code 1)|3 was removed",
        ),
        (2, "0 exited with code 0|1 exited with code 3"),
        (3, "1 exited with code 3|2 was held (code 6)"),
        (4, "0 started|1 started|2 started|3 started"),
    ],
)
def test_each_notification_tells_of_its_own_events(stage, notification, told):
    stage.submit(4, JobNotification=notification)
    runs = stage.runs
    stage.exit(runs[0], 0)
    stage.exit(runs[1], 3)
    stage.fail(runs[2], Cause.COULD_NOT_START, Hold("no such program", 6))
    stage.act("hold", ids("1.3"))
    stage.fail(runs[3], Cause.STOPPED)
    stage.act("remove", ids("1.3"))

    letters = delivered(stage)
    assert "|".join(letter.subject.removeprefix("[Kuntur] Job 1.") for _, letter in letters) == told
    assert {address for address, _ in letters} <= {"ana@example.org"}


def test_a_big_cluster_sends_one_digest_even_across_a_restart(stage):
    stage.submit(40, JobNotification=2, Cmd='"/work/fit"')
    for turn in range(40):
        if turn == 20:
            stage.restart()
            stage.join(cpus=4)
        stage.exit(stage.runs[0], 7 * (stage.runs[0].proc in (5, 33)))
        stage.wait(1)

    ((_, letter),) = delivered(stage)
    assert letter.subject == "[Kuntur] Cluster 1: 38 jobs exited with code 0, 2 jobs exited with code 7"
    assert "2 jobs exited with code 7:\n  1.5\n  1.33\n" in letter.body
    assert "and 28 more" in letter.body


def test_a_long_sweep_is_told_of_from_time_to_time(stage):
    stage.submit(1_000_000, JobNotification=1)
    stage.exit(stage.runs[0])
    stage.wait(mail.DIGEST_SECONDS - 600, step=600)
    assert delivered(stage) == []
    stage.wait(600, step=600)

    assert "Still in the queue: 999,995 idle, 4 running." in delivered(stage)[0][1].body


def test_a_letter_is_sent_again_until_it_has_gone(stage):
    stage.submit(JobNotification=2)
    stage.exit(stage.runs[0])
    (first,) = stage.sent(SendMail)
    stage.hear(LogWritten(first.owner, first.path, 0, "connection refused"))
    stage.wait(2)
    assert stage.sent(SendMail) == [first]
    stage.hear(CourierStarted())
    assert stage.sent(SendMail) == [first]
    stage.restart()
    stage.settle()

    assert stage.store.load().backlogs


def test_only_addresses_get_mail(stage):
    stage.submit(JobNotification=2, NotifyUser=r'"ben, c@d.org\nBcc: -oQ/tmp <e@f.org> c@d.org"')
    stage.exit(stage.runs[0])

    assert sorted(address for address, _ in delivered(stage)) == ["ben@example.org", "c@d.org"]


@pytest.mark.parametrize(
    ("lines", "rules", "words"),
    [
        ("notification = error", MailRules(), "no way to send mail"),
        (
            "notification = error\nnotify_user = Ana <ana@example.org>",
            RULES,
            "'<ana@example.org>', which is no",
        ),
    ],
)
def test_mail_that_will_not_come_is_warned_of(tmp_path, lines, rules, words):
    (warning,) = admission.warnings(Submit("key", echo(tmp_path, lines).clusters), rules)
    assert words in warning
