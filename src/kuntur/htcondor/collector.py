"""`Collector`. A pool's one scheduler is its schedd, collector and negotiator."""

from collections.abc import Sequence

from kuntur.api.ads import projection as names_of
from kuntur.api.ads import text_of
from kuntur.classad import ClassAd, engine
from kuntur.client.pool import Pool, connect
from kuntur.errors import KunturError
from kuntur.htcondor.ads import Constraint, class_ad, constraint_text
from kuntur.htcondor.enums import AdType, DaemonType
from kuntur.htcondor.errors import HTCondorException, Partial, lacks, translated
from kuntur.protocol.jobs import Ad, Status
from kuntur.protocol.version import CONDOR_VERSION, condor_platform

_ROLES = {AdType.Schedd: "Scheduler", AdType.Collector: "Collector", AdType.Negotiator: "Negotiator"}
_MACHINES = (AdType.Startd, AdType.Slot, AdType.Any)
_LOCATION = ["MyType", "Name", "Machine", "MyAddress", "CondorVersion", "CondorPlatform"]


class Collector(Partial):
    """The environment chooses the pool. If `pool` names another, every call is refused."""

    def __init__(self, pool: str | ClassAd | Sequence[str] | None = None, security: None = None) -> None:
        if security is not None:
            raise HTCondorException(f"{lacks('security contexts')} Put a token in KUNTUR_POOL.")
        given = [pool["Name"]] if isinstance(pool, ClassAd) else [pool] if isinstance(pool, str) else pool
        self._names = [name for name in given or () if name]

    def query(
        self,
        ad_type: AdType = AdType.Any,
        constraint: Constraint = None,
        projection: list[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]:
        if not isinstance(ad_type, AdType):
            raise TypeError("ad_type must be an AdType")
        if statistics or ad_type not in (*_ROLES, *_MACHINES):
            raise HTCondorException(lacks("statistics" if statistics else f"ads of the type {ad_type.name}"))
        with translated():
            pool, text = self._pool(), constraint_text(constraint)
            own = [
                _scheduler_ad(pool, role) for kind, role in _ROLES.items() if ad_type in (kind, AdType.Any)
            ]
            wanted = engine.parse(text or "true")
            ads = [ad for ad in own if engine.is_true(engine.evaluate(wanted, engine.TextScope(ad)))]
            ads += pool.machines(text) if ad_type in _MACHINES else []
        if keys := {name.lower() for name in names_of(projection) or ()}:
            ads = [{name: text for name, text in ad.items() if name.lower() in keys} for ad in ads]
        return list(map(class_ad, ads))

    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd | None:
        """None if no daemon has that name."""
        found = self.locateAll(daemon_type)
        if name is not None and daemon_type is DaemonType.Startd:
            found = [ad for ad in found if name.lower() in (ad["Name"].lower(), ad["Machine"].lower())]
        elif name is not None:
            with translated():
                pool = self._pool()
                info = pool.info()
            try:
                pool.connection.expect(name, info)
            except KunturError:
                return None
        return found[0] if found else None

    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]:
        if not isinstance(daemon_type, DaemonType):
            raise TypeError("daemon_type must be a DaemonType")
        if daemon_type.name not in AdType.__members__:
            raise HTCondorException(lacks(f"daemons of the type {daemon_type.name}"))
        return self.query(AdType[daemon_type.name], projection=_LOCATION)

    def _pool(self) -> Pool:
        pool = connect()
        for name in self._names:
            pool.connection.expect(name, pool.info())
        return pool


def _scheduler_ad(pool: Pool, role: str) -> Ad:
    info = pool.info()
    texts = {
        "MyType": role,
        "Name": info.name,
        "Machine": info.name.rpartition("@")[2],
        "MyAddress": info.address,
        "CondorVersion": CONDOR_VERSION,
        "CondorPlatform": condor_platform(),
    }
    totals = {
        f"Total{status.name.title()}Jobs": info.totals.get(status, 0)
        for status in (Status.IDLE, Status.RUNNING, Status.HELD, Status.REMOVED)
    }
    totals["TotalJobAds"] = sum(info.totals.values())
    return {name: text_of(value) for name, value in {**texts, **totals}.items()}
