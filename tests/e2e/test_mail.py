"""Mail, through a real SMTP server and through a sendmail program."""

import email
import email.policy
import socket

import pytest
from aiosmtpd.controller import Controller
from msgspec import msgpack

from kuntur.courier import mail
from kuntur.protocol.mail import Letter, Postage, SendMail
from tests.support.pools import personal_pool, script, until, write


class Inbox:
    def __init__(self):
        self.letters = []
        self.answers = []

    async def handle_DATA(self, server, session, envelope):
        if self.answers:
            return self.answers.pop(0)
        self.letters.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


@pytest.fixture
def smtp():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Inbox(), "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
    server.start()
    yield server
    server.stop()


def test_a_job_gets_a_letter_and_a_sweep_a_digest(smtp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    smtp.handler.answers.append("451 Try later")
    config = write("config", f"SMTP_SERVER = 127.0.0.1:{smtp.port}\nEMAIL_DOMAIN = example.org\n")
    with personal_pool("--config", config) as pool:
        pool.submit("""
            executable = /bin/false
            arguments = é
            notification = error
            notify_user = ana
            email_attributes = Note
            +Note = strcat("x", eval("\\"\\r\\n.\\r\\nBcc: eve@example.org\\""))
            queue""")
        pool.submit(
            "executable = /bin/true\nnotification = complete\nnotify_user = ben@example.com\nqueue 30"
        )
        until(lambda: len(smtp.handler.letters) == 2, "two letters")

    (to_ana, letter), (to_ben, digest) = sorted(smtp.handler.letters, key=lambda pair: pair[0])
    assert (to_ana, letter["Subject"]) == (["ana@example.org"], "[Kuntur] Job 1.0 exited with code 1")
    assert "Bcc" not in letter
    assert all(words in letter.get_content() for words in ("/bin/false é", "Bcc: eve", "kuntur why 1.0"))
    assert (to_ben, digest["Subject"]) == (
        ["ben@example.com"],
        "[Kuntur] Cluster 2: 30 jobs exited with code 0",
    )


def order(postage):
    return SendMail(
        "ana", b"mailto:ana@example.org", msgpack.encode(Letter(7, 1_800_000_000, "Hi", ".\nText\n")), postage
    )


@pytest.mark.parametrize(("answer", "tries_again"), [("451 Later", True), ("554 Never", False)])
def test_only_a_passing_refusal_is_tried_again(smtp, answer, tries_again):
    smtp.handler.answers.append(answer)

    assert bool(mail.send(order(Postage("pool@example.org", "127.0.0.1", smtp.port))).error) == tries_again


@pytest.mark.parametrize(("status", "tries_again"), [(0, False), (75, True), (67, False)])
def test_sendmail(tmp_path, status, tries_again):
    program = script(tmp_path / "sendmail", f'{{ echo "$@"; cat; }} > {tmp_path}/sent; exit {status}')

    assert bool(mail.send(order(Postage("pool@example.org", sendmail=str(program)))).error) == tries_again
    arguments, _, text = (tmp_path / "sent").read_text().partition("\n")
    assert arguments == "-i -f pool@example.org -- ana@example.org"
    assert email.message_from_string(text).get_payload() == ".\nText\n"
