import random

import pytest

from kuntur.errors import KunturError
from kuntur.language import arguments
from kuntur.language.filelists import split_file_list, split_remaps


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", []),
        (" a \t b\\ ", ["a", "b\\"]),
        ("two' 'words '' it''''s", ["two words", "", "it's"]),
        ("'a ''b'' c' \"d\"", ["a 'b' c", '"d"']),
        ("no\N{NO-BREAK SPACE}break", ["no\N{NO-BREAK SPACE}break"]),
    ],
)
def test_new_arguments(text, words):
    assert arguments.split_new_arguments(text) == words


def test_old_arguments_have_no_quoting():
    assert arguments.split_old_arguments("--at '10  30'") == ["--at", "'10", "30'"]


def test_any_words_survive_joining_and_splitting():
    chance = random.Random(1)
    for _ in range(2_000):
        words = [
            "".join(chance.choices("a '\"\\\t", k=chance.randrange(5))) for _ in range(chance.randrange(4))
        ]
        assert arguments.split_new_arguments(arguments.join_new_arguments(words)) == words


def test_environments():
    assert arguments.split_environment("A=1 B=x' 'y=z C=") == {"A": "1", "B": "x y=z", "C": ""}
    assert arguments.split_old_environment("A=1; B=x y;") == {"A": "1", "B": "x y"}
    assert arguments.split_old_environment("|A=1;2|B=") == {"A": "1;2", "B": ""}


@pytest.mark.parametrize(
    ("split", "text"),
    [
        (arguments.split_new_arguments, "it's"),
        (arguments.split_environment, "A=two words"),
        (arguments.split_old_environment, "=1"),
    ],
)
def test_bad_text_is_refused(split, text):
    with pytest.raises(KunturError):
        split(text)


def test_file_lists():
    assert split_file_list(" a b.txt,, dir/ ,") == ["a b.txt", "dir/"]
    assert split_remaps(r"a = b/c d; no rule; x\=1 = y\;2; a = later;") == {"a": "b/c d", "x=1": "y;2"}
