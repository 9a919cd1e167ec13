"""What `condor_submit` prints about the jobs that it made. Scripts parse these forms."""

from collections.abc import Iterator, Sequence

from kuntur.classad.engine import to_old
from kuntur.classad.forms import format_long
from kuntur.protocol.jobs import Ad, ClusterSpec

DOTS_MAX = 1_000


def dots(clusters: Sequence[ClusterSpec]) -> str:
    return "." * min(sum(cluster.count for cluster in clusters), DOTS_MAX)


def summary(clusters: Sequence[ClusterSpec], verb: str) -> Iterator[str]:
    for cluster in clusters:
        yield f"{cluster.count} job(s) {verb} to cluster {cluster.cluster}.\n"


def terse(clusters: Sequence[ClusterSpec]) -> Iterator[str]:
    for cluster in clusters:
        yield f"{cluster.cluster}.0 - {cluster.cluster}.{cluster.count - 1}\n"


def verbose(clusters: Sequence[ClusterSpec]) -> Iterator[str]:
    for cluster in clusters:
        for ad in cluster.ads():
            yield f"\n** Proc {cluster.cluster}.{ad['ProcId']}:\n{format_long(ad).rstrip()}\n"


def differences(clusters: Sequence[ClusterSpec]) -> Iterator[str]:
    """For each job, a dry run's lines: a cluster's first ad in full, then what differs from that."""
    for cluster in clusters:
        ads = cluster.ads()
        first = next(ads)
        own = {name: first.pop(name) for name in ("ProcId", "JobStatus")}
        yield _lines({"ClusterId": first["ClusterId"], **first, **own})
        for ad in ads:
            changed = {name: text for name, text in ad.items() if first.get(name) != text}
            lost = dict.fromkeys((name for name in first if name not in ad), "undefined")
            yield _lines({"ProcId": ad["ProcId"], **changed, **lost})


def _lines(ad: Ad) -> str:
    return "\n" + "".join(f"{name}={to_old(text)}\n" for name, text in ad.items())
