"""Discovery, against a stand-in for NVIDIA's library."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from kuntur.worker import gpus
from tests.support.pools import script, until, write

pytestmark = pytest.mark.lab

TAIL = "-1111-2222-3333-444444444444"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("nvml.c")], check=True)
    return path


def test_jobs_get_the_discovered_devices_that_meet_their_terms(net, library, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pool = net.start_server()
    config = write("config", "use feature : GPUs\n").resolve()
    worker = net.start_worker("node", "--config", config, env={"LD_LIBRARY_PATH": str(library.parent)})
    until(lambda: pool.client.machines("TotalGPUs == 4"), "the GPUs")
    assert "GPU 3 is left out" in worker.said() and "WARNING" not in worker.said()
    table = pool.run("status", "-gpus").stdout
    assert all(word in table for word in ("Tesla T4", "79.6 GB", "MIG 1g.5gb", "7.5,9.0,8.0"))

    script("job.sh", "echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES; grep ^GPUs_Cap $_CONDOR_MACHINE_AD")
    common = "executable = job.sh\noutput = out.$(Process)\nenvironment = CUDA_VISIBLE_DEVICES=0"
    cluster = pool.submit(f"""{common}
        queue
        request_gpus = 1
        gpus_minimum_memory = 16 GB
        gpus_maximum_capability = 8.6
        gpus_minimum_runtime = 12.4
        require_gpus = ECCEnabled
        queue""")
    pool.settle(cluster)
    assert Path("out.0").read_text() == "10000 none\n"
    assert Path("out.1").read_text() == f"MIG-dddddddd{TAIL} MIG-dddddddd{TAIL}\nGPUs_Capability = 8.0\n"

    cluster = pool.submit(f"{common}\nrequest_gpus = 1\ngpus_minimum_memory = 100 GB\nqueue")
    for command in (["why"], ["q", "-better-analyze"]):
        said = " ".join(pool.run(*command, cluster).stdout.split())
        assert "GlobalMemoryMb >= GPUsMinMemory, which no GPU meets" in said and "81559 at most" in said

    pool.empty_queue()
    script("job.sh", "echo $CUDA_VISIBLE_DEVICES; exec sleep 600")
    lasting = "executable = job.sh\noutput = {}\nrequest_gpus = 1\nqueue"
    pool.submit(f"require_gpus = Capability == 7.5\n{lasting.format('first')}")
    until(lambda: Path("first").exists() and Path("first").read_text(), "the first job")
    write(config, "MACHINE_RESOURCE_GPUs = 0, 1\n")
    pool.run("reconfig", "node")
    until(lambda: pool.client.machines("TotalGPUs == 2"), "the new configuration")
    pool.submit(lasting.format("second"))
    second = until(lambda: Path("second").exists() and Path("second").read_text(), "the second job")
    assert second != Path("first").read_text()


def test_a_worker_takes_jobs_while_its_driver_hangs(net, library):
    pool = net.start_server()
    worker = net.start_worker("node", env={"LD_LIBRARY_PATH": str(library.parent), "NVML_FAULT": "hang"})
    assert pool.finish("executable = /bin/true\nqueue")["ExitCode"] == 0
    worker.child.terminate()
    assert worker.exit_status() == 0 and "GPUs" not in worker.said()


@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "signal 6"), ("hang", "not finished"), ("mismatch", "NVML error 18")]
)
def test_a_sick_driver_costs_only_the_gpus(library, monkeypatch, caplog, fault, words):
    monkeypatch.setenv("NVML_FAULT", fault)
    if fault == "hang":
        monkeypatch.setattr(gpus, "DISCOVERY_SECONDS", 1)
    assert asyncio.run(gpus.discover(str(library))) == [] and words in caplog.text
