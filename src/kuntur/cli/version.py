"""`kuntur version`."""

from kuntur.cli.flags import Syntax
from kuntur.protocol.version import CONDOR_VERSION, condor_platform

SYNTAX = Syntax(
    "version",
    "",
    "Prints the release of HTCondor that Kuntur follows, Kuntur's own version, and the platform.",
    examples=["kuntur version"],
    unsupported="a[rch] o[psys] s[yscall]",
)


def main(argv: list[str]) -> int:
    SYNTAX.parse(argv)
    print(CONDOR_VERSION)
    print(condor_platform())
    return 0
