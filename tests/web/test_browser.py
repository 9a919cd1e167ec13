"""The dashboard in Chromium."""

import re
import shutil
from pathlib import Path

import psutil
import pytest

from tests.access.people import Person, account
from tests.support.pools import DEADLINE, script, until, write
from tests.web.visitor import dashboard_of, link_to

pytestmark = pytest.mark.lab

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
FOCUSED = "[document.activeElement.innerText, getComputedStyle(document.activeElement).outlineStyle]"
HOSTILE = "<img/src=x/onerror=alert(1)></pre><script>alert(2)</script>" + "W" * 150


@pytest.fixture(scope="module")
def chromium():
    from playwright import sync_api  # Quick test runs need not load it.

    sync_api.expect.set_options(timeout=DEADLINE * 1000)
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def expect(locator):
    from playwright import sync_api

    return sync_api.expect(locator)


@pytest.fixture
def sign_in(chromium):
    """Opens a link in a browser of its own. No page may leave its origin, or break a rule of the CSP."""
    contexts, offences = [], []

    def open_link(link, **options):
        contexts.append(chromium.new_context(**options))
        page, origin = contexts[-1].new_page(), link.partition("login")[0]
        page.set_default_timeout(DEADLINE * 1000)
        page.on("request", lambda request: request.url.startswith(origin) or offences.append(request.url))
        page.on("console", lambda said: "Content Security Policy" in said.text and offences.append(said.text))
        page.on("pageerror", lambda error: offences.append(error))
        page.on("dialog", lambda dialog: (offences.append(dialog.message), dialog.dismiss()))
        page.goto(link)
        page.base = page.url.rstrip("/")
        return page

    yield open_link
    for context in contexts:
        context.close()
    assert offences == []


def heading(page):
    return expect(page.get_by_role("heading", level=1))


def test_signing_in_and_out_and_what_an_empty_pool_says(net, sign_in):
    link = net.start_server().run("web").stdout.strip()
    page = sign_in(link)
    expect(page.locator("main")).to_contain_text("No machine is connected")
    expect(page.locator("#welcome")).to_contain_text("kuntur submit hello.sub")
    page.get_by_role("link", name="Batches", exact=True).click()
    expect(page.locator("main")).to_contain_text("The queue is empty")
    assert page.evaluate("document.cookie") == ""
    assert page.context.cookies("http://127.0.0.1:1/") == [], "another port would be sent the session"

    page.goto(link.partition("login")[0] + "0123456789ab/machines")
    expect(page).to_have_url(page.base + "/machines")
    heading(sign_in(link)).to_have_text("Sign in")
    page.get_by_role("button", name="Sign out").click()
    heading(page).to_have_text("Sign in")
    expect(page).to_have_url(link.partition("login")[0])


def test_a_page_updates_itself_and_keeps_focus_selection_and_scroll(pool, sign_in):
    script("job.sh", "seq 100; until [ -e go ]; do sleep 0.1; done; echo later; exec sleep 600")
    cluster = pool.submit("executable = job.sh\noutput = out\nqueue")
    page = sign_in(link_to(pool), viewport={"width": 900, "height": 400})
    page.goto(f"{page.base}/jobs/{cluster}.0")
    output = page.locator("pre#out")
    expect(output).to_contain_text("100")
    expect(page.locator("#why")).to_contain_text("has been running")
    assert output.evaluate("box => box.scrollTop > 0"), "it should show the end"

    page.get_by_text("All attributes").click()
    page.get_by_role("link", name="Remove").focus()
    output.evaluate(
        """box => {
            getSelection().setBaseAndExtent(box.firstChild, 0, box.firstChild, 5);
            document.getElementById("remove").focus();
            box.scrollTop = 30;
            scrollTo(0, 200);
        }"""
    )
    state = """() => [getSelection().toString(), document.activeElement.id,
        document.getElementById("out").scrollTop, scrollY, document.getElementById("attributes").open]"""
    assert page.evaluate(state) == ["1\n2\n3", "remove", 30, 200, True]
    Path("go").touch()
    expect(output).to_contain_text("later")
    assert page.evaluate(state) == ["1\n2\n3", "remove", 30, 200, True]


def test_updates_leave_the_page_as_a_fresh_one_and_rest_while_it_is_hidden(pool, sign_in):
    clusters = [pool.submit("executable = /bin/true\nhold = true\nqueue 2") for _ in range(2)]
    page = sign_in(link_to(pool))
    page.clock.install()
    page.goto(page.base + "/batches")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    until(lambda: not page.evaluate("isFetching"), "the last update")
    page.evaluate(
        "() => { const real = fetch; window.calls = 0; fetch = (...all) => (calls++, real(...all)); }"
    )
    pool.run("rm", clusters[0])
    newest = pool.submit("executable = /bin/true\nhold = true\nqueue")
    page.clock.run_for(60_000)
    assert page.evaluate("calls") == 0
    page.evaluate(hide, False)
    expect(page.locator(f"#batch-{newest}")).to_be_visible()
    assert page.locator("li").evaluate_all("rows => rows.map(row => row.id)") == [
        f"batch-{number}" for number in (newest, clusters[1])
    ]


def test_the_dashboard_is_replaced_ends_with_the_pool_and_returns_to_an_open_page(own_pool, sign_in):
    page = sign_in(link_to(own_pool))
    (first := dashboard_of(own_pool)).kill()
    until(lambda: not first.is_running(), "its end")
    assert page.reload().ok
    second = dashboard_of(own_pool)
    own_pool.run("down")
    until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE, "its end")
    expect(page.locator("#away")).to_contain_text("The pool does not answer")
    own_pool.run("up", "--cpus", 1)
    own_pool.submit("executable = /bin/true\nhold = true\nqueue 7")
    expect(page.locator("#problems")).to_contain_text("7 jobs are held")
    expect(page.locator("#away")).to_be_empty()


@pytest.mark.parametrize("has_script", [True, False])
def test_holding_releasing_and_removing_from_the_keyboard(pool, sign_in, has_script):
    cluster = pool.submit("executable = /bin/true\nbatch_name = sweep\nrequirements = false\nqueue 3")
    page = sign_in(link_to(pool), java_script_enabled=has_script)

    def press(name):
        """Tabs to the control, which must show that it has the focus."""
        for _ in range(40):
            page.keyboard.press("Tab")
            text, outline = page.evaluate(FOCUSED)
            if text == name:
                assert outline == "solid"
                with page.expect_navigation():
                    page.keyboard.press("Enter")
                return
        raise AssertionError(f"Tab never reaches {name}")

    def queued():
        return pool.client.progress([cluster]).queued

    for name in ("sweep", "Hold all"):
        press(name)
    expect(page.locator("#news")).to_have_text("Held 3 jobs.")
    if has_script:
        return  # The rest are forms and links too, which the script leaves alone.
    for name in (f"{cluster}.0", "Release"):
        press(name)
    assert queued() == {1: 1, 5: 2}
    press("Remove…")
    assert queued() == {1: 1, 5: 2}
    press("Remove")
    heading(page).to_contain_text("Removed")
    for name in ("sweep", "Remove all…"):
        press(name)
    heading(page).to_have_text("Remove 2 jobs?")
    press("Remove")
    assert queued() == {}


def test_hostile_text_stays_text_and_every_page_fits_a_phone_in_light_and_dark(pool, sign_in):
    script(
        "job.sh", f"printf '{HOSTILE}\\033]0;x\\007\\377 of node %s' $_CONDOR_PROCNO; exit $_CONDOR_PROCNO"
    )
    common = f"executable = job.sh\nbatch_name = {HOSTILE}\narguments = {HOSTILE}\noutput = out\n"
    gang = pool.finish(common + "universe = parallel\nmachine_count = 2\nqueue")["ClusterId"]
    held = pool.submit(common + f'+Note = "{HOSTILE}"\nrequirements = false\nqueue 2')
    pool.run("hold", held, "-reason", HOSTILE + "\x1b[2J")
    page = sign_in(link_to(pool), viewport={"width": 340, "height": 700})
    machine = pool.client.machines()[0]["Machine"].strip('"')
    hostile = ["/", "/batches", f"/batches/{held}", f"/jobs/{held}.1", f"/batches/{held}/remove"]
    hostile += [f"/jobs/{gang}.0?node=1", f"/jobs/{gang}.0/out", f"/batches?text={HOSTILE[:40]}"]
    for path in (*hostile, "/machines", f"/machine?name={machine}", "/log"):
        assert page.goto(page.base + path).ok, path
        if path in hostile:
            expect(page.locator("main")).to_contain_text(HOSTILE[:60])
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340, path

    page.goto(f"{page.base}/jobs/{gang}.0")
    expect(page.locator("#node-1")).to_contain_text("Exited with code 1")
    page.get_by_label("Show the output of node 1").click()
    expect(page.locator("pre#out")).to_have_text(HOSTILE + r"\x1b]0;x\x07\xff of node 1")
    for scheme, is_dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        paper, ink = (
            int(re.search(r"\d+", page.evaluate(f"getComputedStyle(document.body).{name}"))[0])
            for name in ("backgroundColor", "color")
        )
        assert (ink - paper if is_dark else paper - ink) > 180


def test_a_million_jobs_can_be_seen_held_and_removed(own_pool, sign_in):
    own_pool.run("submit", "-terse", "-", stdin="executable = /bin/sleep\narguments = 600\nqueue 1000000\n")
    page = sign_in(link_to(own_pool))
    expect(page.locator("#depth")).to_contain_text("999,996 idle jobs")
    page.get_by_role("link", name="sleep").click()
    expect(page.locator("#job-4")).to_contain_text("and 999,995 more")
    page.get_by_role("button", name="Hold all").click()
    expect(page.locator("#news")).to_have_text("Held 1,000,000 jobs.")
    page.goto(page.base + "/jobs/1.765432")
    expect(page.locator("#why")).to_contain_text("This job is held: via the dashboard")
    page.goto(page.base + "/batches/1/remove")
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("#progress")).to_contain_text("1,000,000 failed")


def test_two_users_browsers_are_kept_apart(net, sign_in):
    with account() as first, account() as second:
        server = net.start_server("--multi-user")
        owner, other = Person(first, net), Person(second, net)
        cluster = owner.submit("executable = /bin/true\nenvironment = KEY=hidden\nhold = true\nqueue")
        own, foreign = (sign_in(person.run("web").stdout.strip()) for person in (owner, other))
        own.goto(f"{own.base}/jobs/{cluster}.0")
        expect(own.locator("#attributes")).to_contain_text("KEY=hidden")
        foreign.goto(own.url)
        expect(foreign.locator("main")).to_contain_text(f"Only {first} may see it")
        assert "KEY=hidden" not in foreign.content() and foreign.locator("#buttons").count() == 0
        server.run("revoke", first)
        expect(own.locator("#away")).to_contain_text("You have been signed out")


def test_a_dag_is_a_graph_whose_nodes_say_their_state(pool, sign_in):
    write("node.sub", "executable = /bin/sh\narguments = \"-c '$(work)'\"\nqueue\n")
    nodes = {"fetch": "true", "left": "exit 1", "right": "sleep 600", "join": "true"}
    lines = [f'JOB {name} node.sub\nVARS {name} work="{work}"' for name, work in nodes.items()]
    write("flow.dag", "\n".join([*lines, "PARENT fetch CHILD left right", "PARENT left right CHILD join\n"]))
    pool.run("submit_dag", "flow.dag")
    page = sign_in(link_to(pool), viewport={"width": 340, "height": 700})
    page.get_by_role("link", name=re.compile(r"^flow\.dag")).click()

    def node(name):
        return page.locator(f'.node:has(.label:text-is("{name}"))')

    for name, state in {
        "fetch": "Done",
        "left": "Failed",
        "right": "Running",
        "join": "Will not run",
    }.items():
        expect(node(name)).to_contain_text(state)
    assert page.locator(".arrow").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    node("left").click()
    expect(page.locator("main")).to_contain_text("1 job exited with code 1")
