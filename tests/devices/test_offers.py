"""Which GPUs and containers a worker offers, given what it finds and what its configuration says."""

import asyncio

import pytest

from kuntur.core.gpus import visible_name
from kuntur.errors import KunturError
from kuntur.settings.equipment import read_gpus
from kuntur.settings.sharing import read_resources
from kuntur.worker import gpus
from kuntur.worker.containers import runtime
from kuntur.worker.nvml import Device
from tests.core.sharing.department import Department, knobs_of
from tests.support.pools import script

FOUND = [
    Device(0, "GPU-aaaaaaaa-1", "GPU-aaaaaaaa-1", {"Capability": 7}),
    Device(1, "GPU-abbbbbbb-1", "GPU-abbbbbbb-1", {"Capability": 8}),
    Device(2, "MIG-d", "GPU-cccccccc-1", {}),
    Device(2, "MIG-e", "GPU-cccccccc-1", {}),
]


def offered(folder, config, found):
    knobs = knobs_of(folder, config)
    return gpus.offered(found, read_resources(knobs).get("GPUs"), read_gpus(knobs))


@pytest.mark.parametrize(
    ("visible", "declared", "found", "ids"),
    [
        (None, "", FOUND, "GPU-aaaaaaaa GPU-abbbbbbb MIG-d MIG-e"),
        ("", "", FOUND, ""),
        ("NoDevFiles", "", FOUND, ""),
        ("2, 0", "", FOUND, "MIG-d MIG-e GPU-aaaaaaaa"),
        ("GPU-ab,MIG-e,-1,0", "", FOUND, "GPU-abbbbbbb MIG-e"),
        ("GPU-a", "", FOUND, ""),
        ("1,0", "1", FOUND, "GPU-abbbbbbb"),
        (None, "2", [], "0 1"),
        ("3,5", "4", [], "3 5"),
        ("10000", "4", [], ""),
    ],
)
def test_a_worker_keeps_to_its_own_visible_devices(tmp_path, monkeypatch, visible, declared, found, ids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert list(offered(tmp_path, f"machine_resource_gpus = {declared}", found)) == ids.split()


def test_declared_properties_override_those_found(tmp_path):
    config = "MACHINE_RESOURCE_GPUs = 1, GPU-x; KUNTUR_GPU_PROPERTIES = [Fast = true]; "
    devices = offered(tmp_path, config + "KUNTUR_GPU_PROPERTIES_GPU_x = [FAST = false]", FOUND)
    assert devices == {"1": {"Capability": "8", "Fast": "true"}, "GPU-x": {"FAST": "false"}}


@pytest.mark.parametrize("found", [FOUND[:2], []])
def test_a_device_has_one_id_whatever_a_new_configuration_calls_it(tmp_path, monkeypatch, found):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    found = [each._replace(properties={"DeviceUuid": each.uuid[4:]}) for each in found]
    ids, seen = gpus.LastingIds(), []
    for declared in ("2", "1, 0", "CUDA0, CUDA1", "0, CUDA0, 1"):
        devices = ids.applied_to(offered(tmp_path, f"MACHINE_RESOURCE_GPUs = {declared}", found))
        seen.append({name: visible_name(name, properties) for name, properties in devices.items()})
    assert len(seen[0]) == 2 and seen == [seen[0]] * 4


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("KUNTUR_GPU_PROPERTIES = 8.0", "is not an ad"),
        ("MACHINE_RESOURCE_GPUs = 100000", "too many"),
        ("MACHINE_RESOURCE_GPUs = a-b, A_b", "differ only"),
        (f"MACHINE_RESOURCE_GPUs = a, {'b' * 101}", "too long"),
        ("STARTD_DETECT_GPUS = -repeat 2", "true or false"),
    ],
)
def test_mistakes_are_named(tmp_path, config, words):
    with pytest.raises(KunturError, match=words):
        offered(tmp_path, config, [])


def test_a_runtime_that_fails_its_test_is_explained(tmp_path):
    broken = script(tmp_path / "apptainer", "echo 'FATAL: no user namespaces' >&2; exit 255")
    with pytest.raises(KunturError, match="no user namespaces") as failure:
        asyncio.run(runtime.try_out(str(broken), [], str(tmp_path)))
    pool = Department(tmp_path)
    pool.join(ContainerOfflineReason=f'"{failure.value}"')
    pool.submit(Requirements="TARGET.HasDocker")
    obstacle = pool.obstacle("1.0")
    assert (
        "no machine has a working Apptainer" in obstacle.sentence and "no user namespaces" in obstacle.remedy
    )
