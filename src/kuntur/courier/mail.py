"""Sends a letter, through an SMTP server or the sendmail program."""

import email.policy
import email.utils
import logging
import smtplib
import subprocess
from contextlib import suppress
from email.message import EmailMessage

from msgspec import msgpack

from kuntur.core.values import readable
from kuntur.protocol.courier import LogWritten
from kuntur.protocol.mail import MAILTO, Letter, Postage, SendMail

TIMEOUT_SECONDS = 60
# The statuses of sendmail that mean a bad message or address, from sysexits.h.
_REFUSED_FOR_GOOD = (65, 67, 68)

log = logging.getLogger(__name__)


class _Refused(Exception):
    """Another try would meet the same answer."""


def send(order: SendMail) -> LogWritten:
    address, error = order.path.removeprefix(MAILTO).decode(), ""
    try:
        if order.postage is None:
            raise _Refused("the pool no longer has a way to send mail")
        message = _compose(msgpack.decode(order.letter, type=Letter), address, order.postage.sender)
        (_by_smtp if order.postage.server else _by_sendmail)(message, address, order.postage)
    except _Refused as refusal:
        log.warning("Mail to %s was refused, and is dropped: %.500s", address, refusal)
    except (OSError, UnicodeError, subprocess.SubprocessError) as failure:
        error = readable(str(failure))[:500] or type(failure).__name__
        log.warning("Cannot send mail to %s yet: %s", address, error)
    return LogWritten(order.owner, order.path, 0, error)


def _compose(letter: Letter, address: str, sender: str) -> EmailMessage:
    """No header holds a user's text but the address, which the scheduler has checked."""
    message = EmailMessage(email.policy.SMTP)
    message["From"] = sender
    message["To"] = address
    message["Subject"] = letter.subject
    message["Date"] = email.utils.formatdate(letter.time, localtime=True)
    message["Message-ID"] = f"<kuntur.{letter.time}.{letter.serial}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    is_plain = letter.body.isascii() and letter.body.replace("\n", "").isprintable()
    message.set_content(letter.body, cte="7bit" if is_plain else "quoted-printable")
    return message


def _by_smtp(message: EmailMessage, address: str, postage: Postage) -> None:
    # Left to itself, smtplib would look this machine's name up in the DNS.
    greeting = postage.sender.rpartition("@")[2]
    server = smtplib.SMTP(postage.server, postage.port, greeting, TIMEOUT_SECONDS)
    try:
        server.send_message(message, postage.sender, [address])
    except smtplib.SMTPRecipientsRefused as refusal:
        if refusal.recipients[address][0] < 500:
            raise
        raise _Refused(refusal.recipients[address]) from None
    except smtplib.SMTPDataError as refusal:
        if refusal.smtp_code < 500:
            raise
        raise _Refused(refusal) from None
    else:
        with suppress(OSError):  # The letter has been taken, and must not be sent again.
            server.quit()
    finally:
        server.close()


def _by_sendmail(message: EmailMessage, address: str, postage: Postage) -> None:
    result = subprocess.run(
        [postage.sendmail, "-i", "-f", postage.sender, "--", address],
        input=message.as_bytes(policy=message.policy.clone(linesep="\n")),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode:
        said = readable(result.stderr[-300:]).strip()
        complaint = f"{postage.sendmail} exited with code {result.returncode}: {said}"
        raise _Refused(complaint) if result.returncode in _REFUSED_FOR_GOOD else OSError(complaint)
