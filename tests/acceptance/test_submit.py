"""Describing jobs: the submit language, the command line and what a job sees."""

import re
import shutil


def test_first_job(condor):
    condor.script("hello.sh", 'echo "hello $1"; echo warning >&2; exit 3')
    condor.write(
        "hello.sub",
        """
        executable = hello.sh
        arguments  = world
        output     = hello.out
        error      = hello.err
        log        = job.log
        queue
    """,
    )
    cluster = condor.track(condor.run("condor_submit", "hello.sub").stdout)
    condor.run("condor_wait", "-wait", 60, "job.log")

    assert condor.read("hello.out") == "hello world\n"
    assert condor.read("hello.err") == "warning\n"
    assert condor.story(0, 1, 5) == [0, 1, 5]
    assert {(event.cluster, event.proc) for event in condor.events()} == {(cluster, 0)}
    assert "(1) Normal termination (return value 3)" in condor.events(5)[0].text
    (ad,) = condor.finish(cluster)
    assert (ad["JobStatus"], ad["ExitCode"], ad["ExitBySignal"]) == (4, 3, False)


def test_sweep_from_a_table(condor):
    condor.script("train.sh", 'echo "$@"')
    condor.write(
        "sweep.csv",
        """
        small, 0.1, --fast
        medium, 0.01, --seed 7
        large, 0.001, --seed 8 --slow
    """,
    )
    cluster = condor.submit("""
        executable = train.sh
        arguments  = $(rate) $(flags)
        output     = $(model).$(Cluster).$(Process).out
        queue model, rate, flags from sweep.csv
    """)
    condor.finish(cluster, 3)

    assert condor.read(f"small.{cluster}.0.out") == "0.1 --fast\n"
    assert condor.read(f"medium.{cluster}.1.out") == "0.01 --seed 7\n"
    assert condor.read(f"large.{cluster}.2.out") == "0.001 --seed 8 --slow\n"


def test_queue_matching_with_repeats_and_macro_functions(condor):
    for name in ("data/a.dat", "data/b.dat", "data/notes.txt"):
        condor.write(name)
    cluster = condor.submit("""
        executable = /bin/echo
        number     = $(Process) + 1
        arguments  = $Fn(file) $(Step) $INT(number,%03d) $(unset:fallback)
        hold       = true
        queue 2 file matching files data/*.dat
    """)

    assert condor.rows("condor_q", cluster, "-af", "Args") == [
        ["a", "0", "001", "fallback"],
        ["a", "1", "002", "fallback"],
        ["b", "0", "003", "fallback"],
        ["b", "1", "004", "fallback"],
    ]


def test_description_on_stdin_with_terse_output(condor):
    output = condor.run(
        "condor_submit",
        "-terse",
        "size=7",
        "-append",
        "hold = true",
        "-",
        stdin="executable = /bin/echo\narguments = $(size)\nqueue 3\n",
    ).stdout
    match = re.fullmatch(r"(\d+)\.0 - \1\.2\n", output)
    assert match, output
    condor.clusters.append(int(match[1]))

    assert condor.rows("condor_q", match[1], "-af", "Args", "JobStatus") == [["7", "5"]] * 3


def test_quoted_arguments_and_environment(condor):
    condor.script(
        "show.sh",
        """
        printf '[%s]' "$@"
        echo
        echo "$TITLE|$EMPTY|$WANTED|${PRIVATE-unset}"
    """,
    )
    cluster = condor.submit(
        """
        executable  = show.sh
        arguments   = "plain 'two words' 'it''s' ""quoted"" '' *"
        environment = "TITLE='run 1' EMPTY=''"
        getenv      = WANTED
        output      = out
        queue
    """,
        env={"WANTED": "yes", "PRIVATE": "no"},
    )
    condor.finish(cluster)

    assert condor.read("out").splitlines() == [
        """[plain][two words][it's]["quoted"][][*]""",
        "run 1||yes|unset",
    ]


def test_requests_and_custom_attributes_reach_the_job_ad(condor):
    cluster = condor.submit("""
        executable     = /bin/true
        request_cpus   = 2
        request_memory = 2GB
        request_disk   = 10MB
        batch_name     = night run
        +Project       = "andes"
        MY.Trial       = 12
        hold           = true
        queue
    """)
    expected = {
        "RequestCpus": 2,
        "RequestMemory": 2048,
        "RequestDisk": 10240,
        "JobUniverse": 5,
        "JobBatchName": "night run",
        "Project": "andes",
        "Trial": 12,
        "Cmd": "/bin/true",
        "Iwd": str(condor.dir),
        "UserLog": str(condor.dir / "job.log"),
    }
    ad = condor.ad(cluster)

    assert {name: ad.get(name) for name in expected} == expected


def test_bad_descriptions_are_refused_and_queue_nothing(condor):
    for mistake, named in [
        ("executable = absent.sh", "absent.sh"),
        ("executable = /bin/true\nrequirements = (Memory >", "Memory >"),
        ("executable = /bin/true\nuniverse = imaginary", "imaginary"),
    ]:
        condor.write("bad.sub", f"{mistake}\nqueue\n")
        result = condor.run("condor_submit", "bad.sub", check=False)
        assert result.returncode == 1, mistake
        assert named in result.stderr

    assert condor.rows("condor_q", "-constraint", f'Iwd == "{condor.dir}"', "-af", "ClusterId") == []


def test_job_environment(condor):
    condor.script(
        "look.sh",
        """
        [ "$(cd "$_CONDOR_SCRATCH_DIR" && pwd -P)" = "$(pwd -P)" ] || exit 1
        touch "$TMPDIR/writable" && rm "$TMPDIR/writable" || exit 2
        cp "$_CONDOR_JOB_AD" job.ad
        cp "$_CONDOR_MACHINE_AD" machine.ad
        env > env.txt
    """,
    )
    cluster = condor.submit("""
        executable            = look.sh
        request_cpus          = 2
        +Project              = "andes"
        should_transfer_files = YES
        queue
    """)
    assert condor.finish(cluster)[0]["ExitCode"] == 0

    env = dict(line.split("=", 1) for line in condor.read("env.txt").splitlines() if "=" in line)
    assert env["OMP_NUM_THREADS"] == "2"
    assert env["_CONDOR_SLOT"]
    assert env["_CONDOR_SCRATCH_DIR"] != str(condor.dir)
    job_ad = set(condor.read("job.ad").splitlines())
    assert {f"ClusterId = {cluster}", "ProcId = 0", 'Project = "andes"'} <= job_ad
    assert "Cpus = 2" in condor.read("machine.ad").splitlines()
    condor.until(lambda: not condor.exists(env["_CONDOR_SCRATCH_DIR"]), "the scratch directory to go")


def test_job_reports_progress_with_chirp(condor):
    condor.script(
        "work.sh",
        """
        PATH=$PATH:$2
        condor_chirp get_job_attr Trial > "$HERE/trial"
        condor_chirp ulog "halfway there"
        condor_chirp set_job_attr Progress "$1"
        await go
    """,
    )
    # HTCondor keeps condor_chirp in its LIBEXEC directory rather than on PATH.
    libexec = "" if shutil.which("condor_chirp") else condor.rows("condor_config_val", "LIBEXEC")[0][0]
    cluster = condor.submit(f"""
        executable   = work.sh
        arguments    = 50 {libexec}
        getenv       = PATH
        +Trial       = 12
        +WantIOProxy = true
        queue
    """)
    condor.until(lambda: condor.ad(cluster).get("Progress") == 50, "the progress attribute")
    condor.write("go")

    assert condor.finish(cluster)[0]["Progress"] == 50
    assert condor.read("trial").strip() == "12"
    assert "halfway there" in condor.events(8)[0].text
