"""Jobs under the real Apptainer, on a worker that is not root."""

import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from kuntur.protocol.transfer import LARGE_BYTES
from tests.devices.sites import container_site
from tests.support.hosts import AS_NOBODY
from tests.support.pools import DEADLINE, KUNTUR, processes_with, script, until, write

pytestmark = pytest.mark.lab

CONFIG = "MACHINE_RESOURCE_GPUs = 2\nKUNTUR_IMAGE_CACHE_MB = 3\n"
TEXT = """a b,c;d $HOME ${x} `id` $( id ) \\n '' \"\" *"""


@pytest.fixture(scope="module")
def shared_site():
    with container_site() as made:
        yield made.start(config=CONFIG)


@pytest.fixture
def site(shared_site, monkeypatch):
    work = tempfile.mkdtemp(prefix='work, "of": ', dir=shared_site.folder)
    os.chmod(work, 0o777)
    monkeypatch.chdir(work)
    yield shared_site
    shared_site.pool.empty_queue()


def job(site, body, *lines):
    script("job.sh", body)
    usual = f"executable = job.sh\ncontainer_image = {site.root}\ntransfer_container = false"
    return "\n".join([usual, "output = out.$(Process)\nerror = err.$(Process)", *lines])


def out(proc=0):
    return Path(f"out.{proc}").read_text()


@pytest.mark.parametrize("transfer", ["yes", "if_needed"])
def test_files_streams_arguments_and_environment_pass_intact(site, transfer):
    body = """
        cat /etc/motto - data; echo "$1"; echo "$TEXT"; echo "$APPTAINER_BIND $CUDA_VISIBLE_DEVICES"
        pwd; [ -f "$_CONDOR_JOB_AD" ] && echo x >/tmp/x && echo made >made; echo complaint >&2; exit 255"""
    write("data", "data\n"), write("in", "stdin\n")
    description = job(
        site,
        body,
        f"should_transfer_files = {transfer}\ntransfer_input_files = data\ninput = in\nrequest_gpus = 1",
        f"""arguments = "'{TEXT}'"\nenvironment = "TEXT='{TEXT}' APPTAINER_BIND=/absent odd.name=1" """,
        "container_target_dir = /srv\nqueue",
    )
    os.chmod("job.sh", 0o644)
    ad = site.pool.finish(description)
    assert (ad["JobStatus"], ad.get("ExitCode")) == (4, 255), ad.get("HoldReason")
    text = TEXT.replace("''", "'").replace('""', '"')
    assert out().splitlines() == ["from the image", "stdin", "data", text, text, "/absent 0", "/srv"]
    assert (Path("err.0").read_text(), Path("made").read_text()) == ("complaint\n", "made\n")
    until(lambda: not list(site.execute.glob("dir_*")), "the sandbox to go")


def test_images_travel_as_a_file_or_a_folder_and_do_not_come_back(site):
    site.build_sif(Path("box.sif").resolve())
    os.truncate("box.sif", LARGE_BYTES)
    Path("box").symlink_to(site.root)
    before = Path("box.sif").stat().st_mtime_ns
    cluster = site.pool.submit("""
        container_image = $(image)
        executable = cat
        transfer_executable = false
        arguments = /etc/motto
        output = out.$(Process)
        should_transfer_files = $(transfer)
        queue image, transfer from (
        box.sif, yes
        box.sif, no
        box/, yes
        )""")
    assert [ad.get("HoldReason") for ad in site.pool.settle(cluster)] == [None] * 3
    assert {out(proc) for proc in range(3)} == {"from the image\n"}
    assert Path("box.sif").stat().st_mtime_ns == before
    assert [entry.stat().st_size for entry in (site.execute / "cache").iterdir()] == [LARGE_BYTES]


def test_singularity_image_is_honoured_and_death_by_signal_is_reported(site):
    Path("job.sh").symlink_to(script(site.folder / "elsewhere.sh", "cat /etc/motto; kill -SEGV $$"))
    ad = site.pool.finish(f'executable = job.sh\noutput = out.0\n+SingularityImage = "{site.root}"\nqueue')
    assert (ad["ExitBySignal"], ad["ExitSignal"], out()) == (True, 11, "from the image\n")
    assert "HasSingularity" in ad["Requirements"]


def test_a_failure_of_the_image_holds_the_job_with_its_cause(site):
    write("bash.sh", "#!/bin/bash\n", 0o755), write("broken.sif", "not an image")
    causes = {
        f"{site.root} bash.sh true": "#!/bin/bash",
        f"{site.root} bash.sh true odd.name=1": "#!/bin/bash",
        f"{site.root} /bin/absent false": "it has no file /bin/absent",
        f"{site.root} /bin/absent true": "transfer_executable = false",
        f"{site.root} /bin/cat true": "transfer_executable = false",
        f"{site.root} python3 false": "it has no program python3",
        "broken.sif /bin/sh false": "image format not recognized",
        "/absent /bin/sh false": "no such file or directory",
        "docker://127.0.0.1:5000/absent /bin/sh false": "it could not be pulled",
    }
    commands = "container_image = $(image)\nexecutable = $(program)\n"
    commands += "transfer_executable = $(sent)\nenvironment = $(variables)"
    rows = "\n".join(causes)
    cluster = site.pool.submit(
        f"{commands}\ntransfer_container = false\nqueue image, program, sent, variables from (\n{rows}\n)"
    )
    for ad, cause in zip(site.pool.settle(cluster), causes.values(), strict=True):
        assert (ad["JobStatus"], ad["HoldReasonCode"], ad.get("ExitCode")) == (5, 6, None)
        assert cause in ad["HoldReason"]


def test_an_image_is_pulled_once_and_its_entrypoint_is_run_as_docker_would(site):
    image = site.publish(
        "greeter", Entrypoint=["/bin/echo", "hello"], Cmd=["world"], Env=["PATH=/bin", "OWN=1"]
    )
    common = (
        f"universe = docker\ndocker_image = {image}\noutput = out.$(Process)\ntransfer_executable = false"
    )
    cluster = site.pool.submit(f"""{common}
        executable = $(program)
        queue
        arguments = "'$HOME `id`'"
        queue
        program = sh
        arguments = "-c 'echo $OWN; ip -o link'"
        queue
        docker_override_entrypoint = true
        docker_network_type = none
        queue""")
    assert [ad.get("HoldReason") for ad in site.pool.settle(cluster)] == [None] * 4
    said = ["hello world\n", "hello $HOME `id`\n", "hello sh -c echo $OWN; ip -o link\n"]
    assert [out(proc) for proc in range(3)] == said and out(3).startswith("1\n1: lo:")
    assert site.pulls("greeter") == 2, "its configuration and its one layer"

    site.publish("greeter", Cmd=["/bin/echo", "newer"])
    for policy, expected in (("missing", "hello world\n"), ("always", "newer\n")):
        site.pool.finish(f"{common}\ndocker_pull_policy = {policy}\nqueue")
        assert out() == expected


def test_pulls_that_hang_end_with_their_jobs_and_meanwhile_others_pass_through_the_cache(site):
    hanging = [f"docker://127.0.0.1:5000/{name}/hanging" for name in "ab"]
    cluster = site.pool.submit(f"container_image = $(image)\nqueue image in {' '.join(hanging)}")
    until(lambda: all(site.requests(f"{name}/hanging") for name in "ab"), "the pulls")

    for name in ("first", "second"):
        image = site.publish(name, Cmd=["/bin/echo", name])
        site.pool.finish(f"container_image = docker://{image}\noutput = out.0\nqueue")
        assert out() == f"{name}\n"
    assert len(list((site.execute / "images").iterdir())) == 1, "there is room for one"

    assert all(map(processes_with, hanging))
    site.pool.run("rm", cluster)
    until(lambda: not any(map(processes_with, hanging)), "the pulls to end")
    until(lambda: not list(site.execute.glob("[do]*_*")), "their files to go")


def test_a_job_is_suspended_signalled_once_and_resumed_from_its_checkpoint(site):
    body = """
        if [ -e state ]; then cat state >result; exit; fi
        trap 'echo term >>state; stop=1' TERM
        echo ready
        while [ -z "$stop" ]; do sleep 0.1; done
        sleep 1"""
    mark = uuid.uuid4().hex
    saving = "should_transfer_files = yes\nwhen_to_transfer_output = on_exit_or_evict\nstream_output = true"
    cluster = site.pool.submit(job(site, body, saving, f"arguments = {mark}\nqueue"))
    until(lambda: Path("out.0").exists() and out() == "ready\n", "the job")

    def stands_still():
        found = (process.info for process in psutil.process_iter(["cmdline", "status"]))
        return [each["status"] == psutil.STATUS_STOPPED for each in found if mark in (each["cmdline"] or ())]

    site.pool.run("suspend", cluster)
    until(lambda: any(stands_still()), "the suspension")
    site.pool.run("continue", cluster)
    until(lambda: not any(stands_still()), "the job to go on")
    site.pool.run("vacate_job", cluster)
    (ad,) = site.pool.settle(cluster)
    assert (ad["NumJobStarts"], Path("result").read_text()) == (2, "term\n")


def test_checkpoints_are_taken_live_and_on_exit(site):
    body = """
        [ -e first ] || { touch first; exit 85; }
        [ -e second ] && exit 7
        touch second; exit 85"""
    ad = site.pool.finish(job(site, body, "should_transfer_files = yes\ncheckpoint_exit_code = 85\nqueue"))
    assert ad["ExitCode"] == 7
    body = "[ -e state ] && exit 9; echo saved >state; exec sleep 600"
    cluster = site.pool.submit(job(site, body, "should_transfer_files = yes\ncheckpoint_interval = 1\nqueue"))
    until(lambda: site.pool.ads("q", cluster)[0].get("NumCkpts"), "a checkpoint")
    site.pool.run("vacate_job", "-fast", cluster)
    assert site.pool.settle(cluster)[0]["ExitCode"] == 9


def test_the_memory_limit_holds(site):
    body = "dd if=/dev/zero of=/dev/null bs=400M count=100000"
    ad = site.pool.finish(job(site, body, "request_memory = 128\nqueue"))
    assert ad["HoldReasonCode"] == 34


def test_the_whole_tree_dies_with_the_keeper(site):
    mark = str(uuid.uuid4().int % 10**9)
    site.pool.submit(job(site, f"setsid sleep {mark} & exec sleep {mark}", "queue"))
    until(lambda: len(processes_with(mark)) == 2, "the job")
    earlier = processes_with(mark)
    until(lambda: site.worker.process("keeper"), "the keeper").kill()
    until(lambda: not set(earlier) & set(processes_with(mark)), "the job to die")


def test_slot_accounts_share_one_image_that_none_of_them_can_change(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://worker:secret@127.0.0.1:9")
    with container_site() as site:
        site.start("--multi-user", as_nobody=False)
        (work := site.folder / "work").mkdir()
        work.chmod(0o777)
        monkeypatch.chdir(work)
        script("job.sh", "cat /etc/motto; printf %s $HTTPS_PROXY; echo x >/tmp/x")
        (site.root / "etc/motto").chmod(0o600), (site.root / "bin/busybox").chmod(0o6777)
        common = "executable = job.sh\noutput = out.$(Process)\nrun_as_owner = false"
        site.build_sif(work / "box.sif")
        images = (
            f"container_image = docker://{site.publish('box')}\nqueue 2\ncontainer_image = box.sif\nqueue"
        )
        submit = [*AS_NOBODY, *KUNTUR, "submit", write("job.sub", f"{common}\n{images}")]
        subprocess.run(submit, env=os.environ | site.pool.env, check=True, timeout=DEADLINE)
        ads = site.pool.settle(1)
        assert [(ad.get("HoldReason"), ad.get("ExitCode")) for ad in ads] == [(None, 0)] * 3
        assert {out(proc) for proc in range(3)} == {"from the image\n"} and site.pulls("box") == 2
        (image,) = (site.execute / "images").iterdir()
        program = (image / "bin/busybox").stat()
        assert (program.st_uid % 10_000, program.st_mode & 0o7777) == (9_999, 0o755)
