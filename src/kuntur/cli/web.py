"""`kuntur web`."""

from kuntur.cli.flags import Syntax
from kuntur.cli.terminal import advise
from kuntur.client.pool import connect
from kuntur.protocol.dashboard import LINK, Link, Nothing
from kuntur.units import period

SYNTAX = Syntax(
    "web",
    "",
    "Prints a link that signs a browser in to the pool's dashboard, which it starts if need be.\n"
    "The link is good once. `kuntur token --list` shows the browsers, and `kuntur revoke` signs one out.",
    examples=["kuntur web", 'xdg-open "$(kuntur web)"'],
)


def main(argv: list[str]) -> int:
    SYNTAX.parse(argv)
    link = connect().connection.call(LINK.path, Nothing(), Link)
    print(link.url)
    advise(f"The link is good once, for {period(link.seconds)}.")
    if link.machine:
        tunnel = f"ssh -N -L {link.port}:{link.url.split('/')[2]} {link.machine}"
        advise(f"If your browser is on another machine, first run this there:\n  {tunnel}")
    if link.fingerprint:
        advise(f"Your browser will not know the certificate. Its SHA-256 fingerprint is {link.fingerprint}.")
    return 0
