"""Builds clusters from submit files in a test's own directory, with no pool."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from kuntur.classad import engine
from kuntur.errors import InputError
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.submit.clusters import ClusterBuilder, Options
from kuntur.protocol.jobs import Ad, ClusterSpec

ECHO = "executable = /bin/echo\n"


class Built(NamedTuple):
    clusters: list[ClusterSpec]
    warnings: list[str]

    @property
    def ads(self) -> list[Ad]:
        return [ad for cluster in self.clusters for ad in cluster.ads()]

    def values(self, attribute: str) -> list[Any]:
        """Each job's attribute, evaluated; None where it has none."""
        return [engine.evaluate(engine.parse(ad[attribute])) if attribute in ad else None for ad in self.ads]


def build(directory: Path, text: str | bytes, *, environ: Mapping[str, str] = {}, **options: Any) -> Built:
    host = Host(cwd=str(directory), environ={"PATH": "/usr/bin:/bin", **environ})
    builder = ClusterBuilder(host, Options(**options), itertools.count(1).__next__)
    builder.read(decode(text if isinstance(text, bytes) else text.encode(), "job.sub"), "job.sub")
    return Built(builder.finish(), builder.warnings.lines())


def echo(directory: Path, lines: str, **options: Any) -> Built:
    """Jobs of /bin/echo, whose file has `lines` from line 2 on, and a `queue` if those have none."""
    ending = "\n" if re.search(r"\bqueue\b", lines) else "\nqueue\n"
    return build(directory, ECHO + lines + ending, **options)


def refusal(directory: Path, lines: str, **options: Any) -> str:
    with pytest.raises(InputError) as refused:
        echo(directory, lines, **options)
    return str(refused.value)
