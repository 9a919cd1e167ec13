"""/metrics and /health of real pools."""

import json
import os
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from kuntur.client import admin
from tests.monitoring.scraping import get, scrape
from tests.support.network import free_port
from tests.support.pools import until

DOCS = Path(__file__).parents[2] / "docs"
PROMETHEUS = DOCS.parent / "build/lab/prometheus/usr/bin"


def test_a_job_moves_the_metrics_by_what_it_did(pool):
    def growth(name):
        return scrape(pool)[name] - before[name]

    Path("given").write_bytes(os.urandom(70_000))
    before = scrape(pool)
    pool.submit("""
        executable = /bin/sh
        transfer_executable = false
        arguments = "-c 'head -c 30000 /dev/urandom > made'"
        should_transfer_files = yes
        transfer_input_files = given
        queue
    """)
    until(lambda: growth("transfer_bytes_total files out") >= 30_000, "the output to be counted")
    until(lambda: growth("compute_core_seconds_total kept") > 0, "the job to complete")

    assert growth("transfer_bytes_total files in") >= 70_000
    assert growth("start_latency_seconds_count") == 1
    assert growth("commit_latency_seconds_count") >= 3
    until(lambda: get(pool, "/health") == (200, '{"status":"ok"}'), "good health")


def test_the_manual_lists_every_metric(pool):
    lines = get(pool, "/metrics")[1].splitlines()
    names = {line.split()[2] for line in lines if line.startswith("# TYPE kuntur_")}
    rows = (DOCS / "monitoring.md").read_text().splitlines()
    assert names == {row.split("`")[1] for row in rows if row.startswith("| `kuntur_")}


@pytest.mark.lab
def test_a_stopped_scheduler_shows_as_lag_and_a_stopped_courier_fails_the_health_check(own_pool):
    scheduler, courier = (
        own_pool.process("scheduler"),
        until(lambda: own_pool.process("courier"), "a courier"),
    )
    until(lambda: get(own_pool, "/health")[0] == 200, "good health")
    courier.suspend()
    try:
        scheduler.suspend()
        time.sleep(1.5)
        scheduler.resume()
        until(lambda: scrape(own_pool)["event_loop_lag_seconds_sum"] > 1, "the lag to be seen")
        until(
            lambda: get(own_pool, "/health") == (503, '{"error":"The courier does not answer."}'), "a failure"
        )
    finally:
        courier.kill()
    until(lambda: get(own_pool, "/health")[0] == 200, "the next courier")


@pytest.mark.lab
def test_prometheus_scrapes_with_the_job_that_is_printed(net):
    server = net.start_server()
    assert "Cannot write" in server.run("token", "--metrics", "no/folder", check=False).stderr
    assert not admin.credentials(server.client)
    job = server.run("token", "--metrics", "pool's.crt").stdout
    assert "PRIVATE" not in Path("pool's.crt").read_text()
    Path("prometheus.yml").write_text("global:\n  scrape_interval: 1s\n" + job)
    subprocess.run(
        [PROMETHEUS / "promtool", "check", "metrics"], input=get(server, "/metrics")[1], text=True, check=True
    )
    rules = (DOCS / "monitoring.md").read_text().split("```yaml\ngroups:")[1].split("```")[0]
    Path("rules.yml").write_text("groups:" + rules)
    subprocess.run([PROMETHEUS / "promtool", "check", "rules", "rules.yml"], check=True)

    def scraped():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{address}/api/v1/query?query=kuntur_jobs") as answer:
            return json.load(answer)["data"]["result"]

    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen([PROMETHEUS / "prometheus", *flags]) as prometheus:
        try:
            assert "idle" in {each["metric"]["state"] for each in until(scraped, "a scrape")}
        finally:
            prometheus.kill()
