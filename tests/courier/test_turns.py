from collections import Counter

from kuntur.core import turns
from kuntur.core.turns import IDLE_SECONDS, SLICE_SECONDS, Turns


def line_of(limit, owners):
    line = Turns(limit)
    for number, owner in enumerate(owners):
        line.may_move(number, owner, 0)
    return line


def moving(line):
    return [number for number in range(20) if line.has_turn(number)]


def test_owners_take_turns_and_each_owners_transfers_keep_their_order():
    line, served = line_of(1, "aaaabbc"), []
    while now := moving(line):
        served += now
        line.leave(now[0], 0)
    assert ["aaaabbc"[number] for number in served[1:]] in (list("bcabaa"), list("cbabaa"))
    assert [number for number in served if number < 4] == [0, 1, 2, 3]


def test_a_free_turn_goes_to_the_owner_with_the_fewest():
    line = line_of(3, "aabaab")
    line.leave(2, 0)
    assert moving(line) == [0, 1, 5]


def test_no_limit():
    assert moving(line_of(0, "aaaaaa")) == list(range(6))


def test_one_that_stands_still_loses_its_turn_but_only_to_somebody():
    line = line_of(2, "aa")
    line.on_tick(IDLE_SECONDS)
    assert moving(line) == [0, 1]
    assert line.may_move(0, "a", IDLE_SECONDS) and not line.may_move(2, "a", IDLE_SECONDS)
    line.on_tick(IDLE_SECONDS + 1)
    assert moving(line) == [0, 2] and not line.may_move(1, "a", IDLE_SECONDS + 1)


def test_long_transfers_share_with_another_owner_and_not_with_their_own():
    line = line_of(2, "aaab")
    for second in range(1, int(SLICE_SECONDS) * 3):
        for number, owner in enumerate("aaab"):
            line.may_move(number, owner, second)
        line.on_tick(second)
        assert moving(line) == ([0, 1] if second < SLICE_SECONDS else [1, 3])
    line.leave(3, 100)
    assert moving(line) == [0, 1]


def test_one_owner_cannot_take_all_connections_nor_large_transfers_those_of_small_ones():
    everything, large = Counter(), Counter()
    while turns.has_place(everything, "greedy"):
        everything["greedy"] += 1
    assert turns.has_place(everything, "other")
    for owner in "abcdef":
        while turns.has_place_for_large(large, owner):
            large[owner] += 1
        assert large[owner] and turns.has_place(large, owner)
