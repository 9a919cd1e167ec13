"""Moving files into and out of a job's scratch directory."""

TRANSFER = "executable = work.sh\nshould_transfer_files = YES\n"


def test_input_files_directories_and_stdin(condor):
    for name in ("deep/down/one.txt", "whole/sub/two.txt", "contents/three.txt", "unlisted.txt"):
        condor.write(name, name)
    condor.write("question", "from stdin\n")
    condor.script("work.sh", "cat; find . -name '*.txt' | sort")
    cluster = condor.submit(
        TRANSFER
        + """
        transfer_input_files = deep/down/one.txt, whole, contents/
        input                = question
        output               = out
        queue
    """
    )
    condor.finish(cluster)

    assert condor.read("out").splitlines() == [
        "from stdin",
        "./one.txt",
        "./three.txt",
        "./whole/sub/two.txt",
    ]


def test_by_default_new_and_changed_top_level_files_come_back(condor):
    condor.write("changed.txt", "old\n")
    condor.script("work.sh", "echo new > new.txt; echo more >> changed.txt; mkdir work; echo x > work/temp")
    condor.finish(condor.submit(TRANSFER + "transfer_input_files = changed.txt\nqueue"))

    assert condor.read("new.txt") == "new\n"
    assert condor.read("changed.txt") == "old\nmore\n"
    assert not condor.exists("work")


def test_listed_outputs_directories_and_remaps(condor):
    (condor.dir / "results").mkdir()
    condor.script(
        "work.sh",
        """
        mkdir -p plots/raw build
        echo "fit $1" > fit.txt
        echo plot > "plots/raw/$1.png"
        echo table > build/table.csv
        echo junk > junk.tmp
    """,
    )
    cluster = condor.submit(
        TRANSFER
        + """
        arguments              = $(Process)
        transfer_output_files  = fit.txt, plots, build/table.csv
        transfer_output_remaps = "fit.txt = results/fit.$(Process).txt"
        queue 2
    """
    )
    condor.finish(cluster, 2)

    assert [condor.read(f"results/fit.{proc}.txt") for proc in (0, 1)] == ["fit 0\n", "fit 1\n"]
    assert condor.read("plots/raw/0.png") == condor.read("plots/raw/1.png") == "plot\n"
    assert condor.read("table.csv") == "table\n"
    assert not condor.exists("fit.txt") and not condor.exists("junk.tmp")


def test_initialdir_gives_each_job_its_own_files(condor):
    condor.write("run0/in.txt", "zero")
    condor.write("run1/in.txt", "one")
    condor.script("work.sh", "tr a-z A-Z < in.txt > result.txt")
    cluster = condor.submit(TRANSFER + "initialdir = run$(Process)\ntransfer_input_files = in.txt\nqueue 2")
    condor.finish(cluster, 2)

    assert (condor.read("run0/result.txt"), condor.read("run1/result.txt")) == ("ZERO", "ONE")
    assert [event.proc for event in condor.events(5, log="run1/job.log")] == [1]


def test_missing_output_holds_the_job(condor):
    condor.script("work.sh", "true")
    cluster = condor.submit(TRANSFER + "transfer_output_files = model.bin\nqueue")
    condor.wait_status(cluster, "held")

    ad = condor.ad(cluster)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (12, 2)
    assert "model.bin" in ad["HoldReason"]
    assert "Code 12 Subcode 2" in condor.wait_events(12)[0].text


def test_vanished_input_holds_the_job_until_it_is_back(condor):
    condor.script("work.sh", "cat data.txt")
    data = condor.write("data.txt")
    cluster = condor.submit(TRANSFER + "transfer_input_files = data.txt\noutput = out\nhold = true\nqueue")
    data.unlink()
    condor.run("condor_release", cluster)
    condor.until(lambda: condor.ad(cluster).get("HoldReasonCode") == 13, "a hold for the input")
    assert "data.txt" in condor.ad(cluster)["HoldReason"]

    condor.write("data.txt", "restored")
    condor.run("condor_release", cluster)
    condor.finish(cluster)
    assert condor.read("out") == "restored"


def test_without_transfer_the_job_works_in_place(condor):
    condor.script("work.sh", "pwd -P; mkdir made; echo here > made/file")
    condor.finish(condor.submit("executable = work.sh\nshould_transfer_files = NO\noutput = out\nqueue"))

    assert condor.read("out") == f"{condor.dir}\n"
    assert condor.read("made/file") == "here\n"
