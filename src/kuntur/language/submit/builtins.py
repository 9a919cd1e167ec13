"""The macros that a submit file has without defining them, apart from those that number its jobs."""

import sys
import time
from collections.abc import Callable

from kuntur.language.host import Host
from kuntur.language.submit.requirements import Platform

_ARCHITECTURES = {"x86_64": "X86_64", "amd64": "X86_64", "i386": "INTEL", "i686": "INTEL", "arm64": "aarch64"}
_OPERATING_SYSTEMS = {"linux": "LINUX", "win32": "WINDOWS", "darwin": "macOS"}


def platform_of(host: Host) -> Platform:
    processor = host.processor().lower()
    return Platform(
        arch=_ARCHITECTURES.get(processor, processor),
        opsys=_OPERATING_SYSTEMS.get(sys.platform, sys.platform.upper()),
        file_system_domain=host.environ.get("_CONDOR_FILESYSTEM_DOMAIN") or host.name(),
    )


def builtin_macros(host: Host, platform: Platform, submit_file: str) -> Callable[[str], str | None]:
    today = time.localtime(host.now)
    known = {
        "arch": platform.arch,
        "opsys": platform.opsys,
        "islinux": str(int(platform.opsys == "LINUX")),
        "iswindows": str(int(platform.opsys == "WINDOWS")),
        "submit_file": submit_file,
        "submit_time": str(host.now),
        "year": f"{today.tm_year}",
        "month": f"{today.tm_mon:02}",
        "day": f"{today.tm_mday:02}",
        "jobid": "$(ClusterId).$(ProcId)",
        "joblistid": "$(ClusterId)",
        "request_cpus": "$(RequestCpus)",
        "request_memory": "$(RequestMemory)",
    }
    return lambda key: (
        known.get(key) if not key.startswith("opsys") or key in known else _release(host).get(key)
    )


def _release(host: Host) -> dict[str, str]:
    fields = host.release()
    major, _, minor = fields.get("VERSION_ID", "0").partition(".")
    return {
        "opsysmajorver": major,
        "opsysver": f"{major}{minor[:2]:0>2}",
        "opsysandver": fields.get("NAME", "").partition(" ")[0] + major,
    }
