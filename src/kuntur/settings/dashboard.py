"""Where the dashboard listens."""

import os
import re

from msgspec import Struct

from kuntur.settings.knobs import Knobs

LOOPBACK = "127.0.0.1"


class WebSettings(Struct, frozen=True):
    """With no `port`, the pool picks one and keeps to it."""

    host: str = LOOPBACK
    port: int | None = None
    certificate: str | None = None

    @property
    def is_local(self) -> bool:
        return self.host in (LOOPBACK, "::1")


def read_web(knobs: Knobs) -> WebSettings:
    text, certificate = knobs.text("KUNTUR_WEB_LISTEN"), knobs.text("KUNTUR_WEB_CERTIFICATE")
    certificate = certificate and os.path.abspath(certificate)
    if text is None:
        return WebSettings(certificate=certificate)
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", text)
    if match is None or not 0 < int(match[3]) < 65536:
        raise knobs.error(
            "KUNTUR_WEB_LISTEN", f"cannot be {text!r}", "Write HOST:PORT, or :PORT for every address"
        )
    host = match[1] or match[2]
    return WebSettings(LOOPBACK if host == "localhost" else host, int(match[3]), certificate)
