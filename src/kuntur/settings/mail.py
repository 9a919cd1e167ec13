"""The knobs that say how mail leaves."""

import os
import shutil

from kuntur.core.mail import ADDRESS, MailRules
from kuntur.protocol.mail import Postage
from kuntur.settings.knobs import Knobs


def read_mail(knobs: Knobs, uid_domain: str) -> MailRules:
    domain = knobs.text("EMAIL_DOMAIN") or uid_domain
    if not ADDRESS.fullmatch(f"a@{domain}"):
        if knobs.text("EMAIL_DOMAIN"):
            raise knobs.error("EMAIL_DOMAIN", f"cannot be {domain!r}", "Give a domain, such as example.org")
        domain = "localhost"
    sender = knobs.text("MAIL_FROM") or f"kuntur@{domain}"
    if not ADDRESS.fullmatch(sender):
        raise knobs.error(
            "MAIL_FROM", f"cannot be {sender!r}", "Give a bare address, such as pool@example.org"
        )
    digest_jobs = knobs.number("KUNTUR_MAIL_DIGEST_JOBS", least=0)
    return MailRules(
        _postage(knobs, sender), domain, MailRules().digest_jobs if digest_jobs is None else digest_jobs
    )


def _postage(knobs: Knobs, sender: str) -> Postage | None:
    named = knobs.text("SENDMAIL")
    if server := knobs.text("SMTP_SERVER"):
        host, colon, port = server.rpartition(":")
        if not colon or server.endswith("]"):
            host, port = server, "25"
        if not (port.isascii() and port.isdigit() and 0 < int(port[:6]) < 65536):
            raise knobs.error("SMTP_SERVER", f"cannot be {server!r}", "Write HOST or HOST:PORT")
        return Postage(sender, host.strip("[]"), int(port))
    program = shutil.which(named) if named else shutil.which("sendmail", path="/usr/sbin:/usr/lib:/usr/bin")
    return Postage(sender, sendmail=os.path.abspath(program or named or "")) if program or named else None
