"""Reading metrics as Prometheus does."""

from prometheus_client.parser import text_string_to_metric_families

from kuntur.client.connection import Connection
from kuntur.protocol.access import Join
from kuntur.system.home import Home
from tests.access.peers import ask


def parse(text):
    """`kuntur_jobs{state="idle"}` becomes "jobs idle", with the labels in alphabetical order."""
    return {
        " ".join(
            [sample.name.removeprefix("kuntur_"), *dict(sorted(sample.labels.items())).values()]
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def get(pool, path):
    """The status and the body, over the socket in the pool's home."""
    return ask(Join(Connection.to_home(Home(str(pool.home))).endpoint, ""), "GET", path)


def scrape(pool):
    status, text = get(pool, "/metrics")
    assert status == 200, text
    return parse(text)
