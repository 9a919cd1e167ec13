"""Describes this machine in HTCondor's terms."""

import os
import platform
import shutil

import psutil

from kuntur.classad.engine import quote
from kuntur.protocol.jobs import Ad
from kuntur.protocol.resources import Resources
from kuntur.protocol.version import CONDOR_VERSION, condor_platform
from kuntur.settings import Settings

ARCHITECTURES = {"x86_64": "X86_64", "i686": "INTEL"}
DISTRIBUTIONS = {"almalinux": "AlmaLinux", "centos": "CentOS", "rhel": "RedHat", "opensuse-leap": "openSUSE"}


def detect(execute: str) -> Resources:
    return Resources(
        len(os.sched_getaffinity(0)),
        psutil.virtual_memory().total >> 20,
        shutil.disk_usage(execute).free >> 10,
    )


def capacity(settings: Settings, detected: Resources) -> Resources:
    counts = {
        name.lower(): amount if isinstance(amount, int) else len(amount)
        for name, amount in settings.resources.items()
    }
    return Resources(
        settings.cpus or detected.cpus,
        settings.memory or detected.memory,
        settings.disk or detected.disk,
        tuple(sorted(counts.items())),
    )


def machine_ad(settings: Settings, detected: Resources) -> Ad:
    machine = platform.machine()
    return {
        "Arch": quote(ARCHITECTURES.get(machine, machine)),
        "OpSys": '"LINUX"',
        "OpSysLegacy": '"LINUX"',
        **_distribution(),
        "CondorVersion": quote(CONDOR_VERSION),
        "CondorPlatform": quote(condor_platform()),
        "DetectedCpus": str(detected.cpus),
        "DetectedMemory": str(detected.memory),
        "FileSystemDomain": quote(settings.file_system_domain),
        "UidDomain": quote(settings.uid_domain),
        "HasFileTransfer": "true",
        "HasFileTransferPluginMethods": '"file,http,https"',
        "HasSelfCheckpointTransfers": "true",
        "HasJobDeferral": "true",
        "HasReconnect": "true",
        **settings.machine.attributes,
        "MachineResources": quote(" ".join(["Cpus", "Memory", "Disk", *settings.resources])),
        **{
            f"Assigned{name}": quote(",".join(ids))
            for name, ids in settings.resources.items()
            if isinstance(ids, list)
        },
    }


def _distribution() -> Ad:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {}
    name = DISTRIBUTIONS.get(release["ID"], release["ID"].capitalize())
    major, minor = (
        *(int(part) for part in release.get("VERSION_ID", "").split(".") if part.isdigit()),
        0,
        0,
    )[:2]
    return {
        "OpSysName": quote(name),
        "OpSysShortName": quote(name),
        "OpSysLongName": quote(release["PRETTY_NAME"]),
        "OpSysAndVer": quote(f"{name}{major}"),
        "OpSysMajorVer": str(major),
        "OpSysVer": str(major * 100 + minor),
    }
