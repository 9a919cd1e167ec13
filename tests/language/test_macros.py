"""The statements and macros that submit and configuration files share."""

import pytest

from tests.language.submitting import echo, refusal

DEFINITIONS = """
path = a/b/c/d.tar.gz
quoted = "x y"
n = 7
list = red, green
lower = toLower("ABC")
"""


# Except where noted, these are the answers of HTCondor 25.7.2.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$BASENAME(path) $BASENAME(path,.tar.gz) $DIRNAME(path)", "d.tar.gz d a/b/c/"),
        ("$Fdd(path) $Fdn(path) $Fpb(path) $Fw(path)", r"b/c/ c/d.tar a/b/c a\b\c\d.tar.gz"),
        ("$F(quoted) $Fqa(quoted) $Fn(/tmp/run.exe)", "x y 'x y' run"),
        ("$INT(n,id%03ld) $INT(2.5*2) $INT(true) $REAL(3,%g) $REAL(1,%f)", "id007 5 1 3.0 1.000000"),
        ("$STRING(lower) $STRING(n,[%3s]) $EVAL(1+2)", "abc [  7] 3"),
        ("$CHOICE(1,list) [$SUBSTR(absent,1)] $RANDOM_INTEGER(4,5,2) $RANDOM_CHOICE(z,z)", "green [] 4 z"),
        (
            "$(n:a=b) $(u:-a) $(date +%s) $int(n) $$(n) $$([$(n)]) $(",
            "$(n:a=b) $(u:-a) $(date +%s) $int(n) $$(n) $$([7]) $(",
        ),
        ("$(DOLLAR)(n) $(JobId) $(SUBMIT_FILE)", "$(n) 1.0 job.sub"),
        ("$INT($(n)+1)", "8"),  # HTCondor refuses a macro inside a function.
    ],
)
def test_expansion(tmp_path, text, expected):
    assert echo(tmp_path, f"{DEFINITIONS}description = {text}").values("JobDescription") == [expected]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("x = a\nx += b\nx +,= c\nx +&&= d", "a b,c && d"),
        ("x = $(x:first) second", "first second"),
        ("x = p/q.r\nx = $Fn(x)", "q"),
        ("name = x\n$(name) = computed", "computed"),
        ("# note \\\nx = a \\\n# b \\\n c", "a c"),
        ("if $(unset)\nx = 1\nelif ! defined $(unset)\nx = 2\nelse\nx = 3\nendif", "2"),
        ("if version < 9.1.2\nx = old\nelif version == 25.7\nx = new\nendif", "new"),
        ("if no\nif nonsense\nelse\nx = 1\nendif\ny @=end\nendif\n@end\nELSE\nx = 2\nendif", "2"),
        ('same = "a" == "A"\nif $INT(same)\nx = yes\nendif', "yes"),
        ("include command : echo x = told", "told"),
        ("include : echo x = piped |", "piped"),
        ("x = kept\ninclude ifexist command : ./absent", "kept"),
    ],
)
def test_statements(tmp_path, lines, expected):
    assert echo(tmp_path, f"{lines}\ndescription = $(x)").values("JobDescription") == [expected]


def test_a_command_is_included_into_a_cache_once(tmp_path):
    for word in ("first", "second"):
        built = echo(tmp_path, f"include command into cache : echo arguments = {word}")
        assert built.values("Args") == ["first"]


def test_random_values_are_drawn_for_each_job(tmp_path):
    drawn = echo(tmp_path, "priority = $RANDOM_INTEGER(0, 8, 4)\nqueue 200").values("JobPrio")
    assert set(drawn) == {0, 4, 8}


def test_a_mistake_in_an_included_file_names_that_file(tmp_path):
    (tmp_path / "common").write_text("\n\nrequest_cpus = (")
    assert refusal(tmp_path, "include : common").startswith("common:3: request_cpus:")


def doubling(levels, leaf):
    chain = "".join(f"m{level} = $(m{level + 1})$(m{level + 1})\n" for level in range(levels))
    return f"arguments = $(m0)\n{chain}m{levels} = {leaf}"


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("a = $(b)\nb = $INT(a)\narguments = $(a)", "in a circle (a -> b -> a)"),
        (doubling(40, "x" * 1000), "over the limit of 1,048,576 characters"),
        (doubling(40, ""), "more than 100,000 steps"),
        (doubling(100, "x"), "nested more than 64 deep"),
        ("arguments = " + "$(" * 5000 + ")" * 5000, "nested more than 64 deep"),
        ("x = " + "$(y:" * 5000 + ")" * 5000 + "\narguments = $(x)", "nested more than 64 deep"),
        ("x = ab\n" + "x = $(x)$(x)\n" * 40, "over the limit of 1,048,576 characters"),
        ("if true\n" * 100, "ifs are nested more than 64 deep"),
        ("include : itself", "includes are nested more than 20 deep"),
        ("include : empty\n" * 1001, "over the limit of 1,000 files"),
        ("queue 10000001", "over the limit of 10,000,000"),
        ("queue 4000000 in a b c", "12,000,000 jobs"),
        (f"arguments = {'x' * 100_000} $INT(Process)\nqueue 10000", "limit of 256 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_limits(tmp_path, lines, complaint):
    (tmp_path / "itself").write_text("include : itself")
    (tmp_path / "empty").touch()
    assert complaint in refusal(tmp_path, lines)


def test_an_endless_file_or_command_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("kuntur.language.host.FILE_BYTES_MAX", 1 << 20)
    assert "/dev/zero is over the limit" in refusal(tmp_path, "include : /dev/zero")
    assert "the output of yes is over the limit" in refusal(tmp_path, "queue from yes |")
