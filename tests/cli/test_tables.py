"""The tables, given the jobs and slots for which HTCondor 23.9.6 printed the expected texts."""

import time

import pytest

from kuntur.cli import batches, job_columns, status, tables
from kuntur.cli.records import Record, job_records
from kuntur.cli.tables import Heading
from kuntur.protocol.jobs import JobRows

SUBMITTED = int(time.mktime((2026, 12, 25, 10, 25, 20, 0, 0, -1)))
NOW = SUBMITTED + 43


def jobs(cluster, ranges, job_status, columns=None, **attributes):
    ad = {"Owner": '"user"', "QDate": SUBMITTED, "JobStatus": job_status, "Cmd": '"/home/user/work/train.sh"'}
    ad |= {"JobPrio": 0, "ImageSize": 1, "TotalSubmitProcs": ranges[-1][1], **attributes}
    return JobRows(cluster, ranges, {name: str(value) for name, value in ad.items()}, columns or {})


RUNNING = jobs(
    *(1, [(0, 1)], 2),
    JobPrio=5,
    RemoteWallClockTime=11.0,
    ShadowBday=NOW - 16,
    MemoryUsage="((ResidentSetSize + 1023) / 1024)",
    ResidentSetSize=4750,
    RemoteHost='"slot1_1@a.example"',
)
HELD = jobs(
    2, [(0, 1)], 5, Cmd='"/bin/true"', MemoryUsage=5, EnteredCurrentStatus=SUBMITTED, HoldReason='"Why"'
)
IDLE = jobs(3, [(0, 2)], 1, JobBatchName='"big-fit"', JobUniverse=5, RequestCpus=1, RequestMemory=1)


def batch_lines(*answer, whole=True):
    return "".join(
        batches.batch_table(job_records(answer), whole_clusters=whole, always_hold=False)
    ).splitlines()


def job_lines(columns, *answer):
    """Leaves out what the columns do not ask for, as the pool would."""
    wanted = {*tables.projection(columns), "ResidentSetSize"}
    answer = [
        JobRows(r.cluster, r.ranges, {n: v for n, v in r.shared.items() if n in wanted}) for r in answer
    ]
    return "".join(tables.record_table(columns, job_records(answer), ragged=True)).splitlines()


def test_batches():
    assert batch_lines(RUNNING, HELD, IDLE) == [
        "OWNER    BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        "user     ID: 1       12/25 10:25      _      1      _      _      1 1.0",
        "user     ID: 2       12/25 10:25      _      _      _      1      1 2.0",
        "user     big-fit     12/25 10:25      _      _      2      _      2 3.0-1",
    ]
    assert batch_lines() == ["OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS"]


def test_a_batch_spans_clusters_and_counts_the_jobs_that_have_left():
    more = jobs(4, [(2, 4), (11, 12)], 1, {"JobStatus": ["2", "4", "1"]}, JobBatchName='"big-fit"')
    assert batch_lines(IDLE, more) == [
        "OWNER    BATCH_NAME    SUBMITTED   DONE   RUN    IDLE  TOTAL JOB_IDS",
        "user     big-fit     12/25 10:25     10      1      3     14 3.0 ... 4.11",
    ]
    assert batch_lines(more, whole=False)[1].split()[4:] == ["1", "1", "1", "12", "4.2-11"]


def test_a_cluster_with_several_batch_names():
    named = jobs(1, [(0, 3)], 1, {"JobBatchName": ['"a"', '"b"', '"a"']})
    assert [line.split()[-2:] for line in batch_lines(named)[1:]] == [["2", "1.0-2"], ["1", "1.1"]]


def test_a_batch_costs_nothing_for_each_job():
    assert batch_lines(jobs(1, [(0, 10**15)], 1))[1].split()[-2:] == [str(10**15), f"1.0-{10**15 - 1}"]


def test_a_line_for_each_job():
    assert job_lines(job_columns.queue_columns(NOW), RUNNING, HELD, IDLE) == [
        " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD",
        "   1.0   user           12/25 10:25   0+00:00:27 R  5    5.0 train.sh",
        "   2.0   user           12/25 10:25   0+00:00:00 H  0    5.0 true",
        "   3.0   user           12/25 10:25   0+00:00:00 I  0    0.0 train.sh",
        "   3.1   user           12/25 10:25   0+00:00:00 I  0    0.0 train.sh",
    ]
    assert job_lines(job_columns.running_columns(NOW), RUNNING) == [
        " ID      OWNER            SUBMITTED     RUN_TIME HOST(S)",
        "   1.0   user           12/25 10:25   0+00:00:27 slot1_1@a.example",
    ]
    assert job_lines(job_columns.held_columns(NOW), HELD) == [
        " ID      OWNER          HELD_SINCE  HOLD_REASON",
        "   2.0   user           12/25 10:25 Why",
    ]
    assert job_lines(job_columns.idle_columns(NOW), IDLE)[:2] == [
        " ID      OWNER          UNIVERSE  CPUS MEMORY STARTS LAST_HOST",
        "   3.0   user           Vanilla      1      1      0 undefined",
    ]


@pytest.mark.parametrize(
    ("job_status", "attribute", "letter"),
    [
        (2, "TransferringInput", "<"),
        (2, "TransferringOutput", ">"),
        (6, "X", ">"),
        (3, "TransferringInput", "X"),
    ],
)
def test_the_state_stays_the_sixth_word(job_status, attribute, letter):
    job = jobs(1, [(0, 1)], job_status, **{attribute: "true"})
    assert job_lines(job_columns.queue_columns(NOW), job)[1].split()[5] == letter


def test_history():
    done = jobs(1, [(0, 1)], 4, RemoteWallClockTime=41.0, CompletionDate=SUBMITTED + 46, Args='"-n 3"')
    assert job_lines(job_columns.HISTORY_COLUMNS, done, jobs(2, [(0, 1)], 3, Cmd='"/bin/true"')) == [
        " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ",
        "1.0     user           12/25 10:25   0+00:00:41 C  12/25 10:26 /home/user/work/train.sh -n 3",
        "2.0     user           12/25 10:25              X              /bin/true      ",
    ]


def test_control_characters_are_spelt_out():
    hostile = jobs(1, [(0, 1)], 1, JobBatchName=r'"a\033[2J\nb"', Args=r'"\r"')
    assert r"a\x1b[2J\nb" in batch_lines(hostile)[1]
    assert job_lines(job_columns.queue_columns(NOW), hostile)[1].endswith(r"train.sh \r")


def test_attributes_of_the_wrong_type_do_not_break_a_table():
    odd = jobs(1, [(0, 1)], '"x"', QDate="1e300", JobPrio='real("NaN")', Cmd="3", ImageSize="{}")
    _, line = job_lines(job_columns.queue_columns(NOW), odd)
    assert " ".join(line.split()) == "1.0 user ??? 0+00:00:00 ? 0 0.0"


def test_columns_widen_as_rows_arrive_and_never_narrow():
    rows = [["a", "b"]] * tables.ROWS_PER_PAGE
    lines = list(tables.table([Heading("X"), Heading("Y")], [*rows, ["wide", "b"], *rows, *rows]))
    assert (len(lines), lines[1], lines[-1]) == (3 * len(rows) + 2, "a b\n", "a    b\n")


def slot(name, state, activity, memory, seconds, **more):
    strings = {"Name": f"{name}@a.example", "State": state, "Activity": activity, "Machine": "a.example"}
    strings |= {"OpSys": "LINUX", "Arch": "X86_64", "OpSysAndVer": "Debian13", "RemoteUser": "ana@a.example"}
    numbers = {"Memory": memory, "MyCurrentTime": NOW, "EnteredCurrentActivity": NOW - seconds, **more}
    return Record.of_machine(
        {**{n: f'"{text}"' for n, text in strings.items()}, **{n: str(value) for n, value in numbers.items()}}
    )


MACHINE = {"Cpus": 0, "TotalCpus": 4, "TotalMemory": 24102, "TotalLoadAvg": 3.92, "RecentJobStarts": 7}
SLOTS = [
    slot("slot1", "Unclaimed", "Idle", 23206, 40, **MACHINE),
    slot("slot1_1", "Claimed", "Busy", 512, 22, DynamicSlot="true"),
    slot("slot1_2", "Preempting", "Vacating", 128, 18, DynamicSlot="true"),
]


def status_lines(flags, slots):
    return "".join(status.report(status.SYNTAX.parse(flags), slots, SLOTS)).splitlines()


def test_slots():
    lines = status_lines([], SLOTS)
    assert lines == [
        "Name               OpSys      Arch   State      Activity LoadAv Mem    ActvtyTime",
        "",
        "slot1@a.example    LINUX      X86_64 Unclaimed  Idle      0.000 23206  0+00:00:40",
        "slot1_1@a.example  LINUX      X86_64 Claimed    Busy      0.000   512  0+00:00:22",
        "slot1_2@a.example  LINUX      X86_64 Preempting Vacating  0.000   128  0+00:00:18",
        "",
        "               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle",
        "",
        "  X86_64/LINUX     3     0       1         1       0          1      0        0      0",
        "",
        "         Total     3     0       1         1       0          1      0        0      0",
    ]
    assert status_lines(["-total"], SLOTS) == lines[5:]


def test_machines():
    assert status_lines(["-compact"], SLOTS[:1])[:7:2] == [
        "Machine      Platform     Slots Cpus Gpus  TotalGb FreCpu  FreeGb  CpuLoad ST Jobs/Min MaxSlotGb",
        "a.example    x64/Debian13     2    4    0    23.54      0    22.66    0.98 Pv     0.35      0.50",
        "               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle",
        "  x64/Debian13     2     0       1         0       0          1      0        0      0",
    ]


def test_claimed_slots():
    lines = status_lines(["-claimed"], SLOTS[1:2])
    assert lines[0] == "Name              OpSys       Arch   LoadAv RemoteUser           ClientMachine   "
    assert lines[2].startswith("slot1_1@a.example LINUX       X86_64  0.000 ana@a.example        ")
    assert lines[-1].split() == ["Total", "1", "0", "0", "0.000"]
