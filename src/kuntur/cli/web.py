"""`kuntur web`."""

from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import advise
from kuntur.client.pool import connect
from kuntur.protocol.dashboard import LINK, Link, LinkQuery
from kuntur.units import period

SYNTAX = Syntax(
    "web",
    "",
    "Prints a link that signs a browser in to the pool's dashboard, which it starts if need be.\n"
    "The link is good once. `kuntur token --list` shows the browsers, and `kuntur revoke` signs one out.",
    [Flag("metrics", "", "Print instead a Prometheus job that reads /metrics from the dashboard's port")],
    ["kuntur web", 'xdg-open "$(kuntur web)"', "kuntur web --metrics"],
)

_SCRAPE = """\
scrape_configs:
  - job_name: kuntur
    scheme: {link.scheme}
    authorization:
      credentials: "{link.token}"
    static_configs:
      - targets: ["{link.address}"]"""


def main(argv: list[str]) -> int:
    for_metrics = SYNTAX.parse(argv).has("metrics")
    link = connect().connection.call(LINK.path, LinkQuery(for_metrics), Link)
    client = "Prometheus" if for_metrics else "your browser"
    print(_SCRAPE.format(link=link) if for_metrics else link.url)
    advise(f"{'The token is good' if for_metrics else 'The link is good once,'} for {period(link.seconds)}.")
    if link.machine:
        tunnel = f"ssh -N -L {link.address.rpartition(':')[2]}:{link.address} {link.machine}"
        advise(f"If {client} is on another machine, first run this there:\n  {tunnel}")
    if link.fingerprint and for_metrics:
        advise(
            "Prometheus will refuse the dashboard's own certificate. Set KUNTUR_WEB_CERTIFICATE to one that "
            "it trusts, or use `kuntur token --metrics FILE`."
        )
    elif link.fingerprint:
        advise(f"The certificate is new to {client}. Its SHA-256 fingerprint is {link.fingerprint}.")
    return 0
