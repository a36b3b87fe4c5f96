"""Who gets a place next."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from flask_mcp.concurrency import NoTurn, Shares
from tests.support.processes import eventually


def all_for(user, shares):
    """The turns that a user can have at once."""
    turns = []
    while True:
        try:
            turns.append(shares.take(user, 0))
        except NoTurn:
            return turns


def queue_up(shares, users):
    """Have them wait, in this order. Gives a function for the turn that was served next."""
    served = SimpleQueue()

    def wait(user):
        served.put(shares.take(user, 50))

    for number, user in enumerate(users, 1):
        threading.Thread(target=wait, args=[user], daemon=True).start()
        eventually(lambda n=number: sum(map(len, list(shares._queues.values()))) == n)
    return lambda: served.get(timeout=30)


def pass_on(shares, turns, next_served):
    """Give each turn back. Gives those that were served in their places."""
    return [shares.give_back(turn) or next_served() for turn in turns]


def test_one_user_has_all_places_and_the_spare_ones_are_left_for_others():
    shares = Shares(10, 3)
    assert [len(all_for(user, shares)) for user in "abcd"] == [10, 2, 1, 0]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_lone_user_never_has_more_than_the_size(size):
    assert len(all_for("a", Shares(size, 3))) == size


def test_spare_places_count_towards_what_a_user_may_hold():
    shares = Shares(4, 3)
    earlier, spare = all_for("a", shares), all_for("b", shares)
    for turn in earlier:
        shares.give_back(turn)
    assert (len(spare), len(all_for("b", shares))) == (2, 2)


def test_waiting_users_take_turns_however_many_calls_each_has():
    shares = Shares(1, 0)
    turn, next_served, order = shares.take("a", 0), queue_up(shares, "aaaabbc"), ""
    for _ in range(7):
        (turn,) = pass_on(shares, [turn], next_served)
        order += turn.user
    assert order == "abcabaa"


def test_a_user_with_half_of_the_places_lets_others_go_first():
    shares = Shares(6, 0)
    turns, next_served = all_for("a", shares), queue_up(shares, "aabbb")
    assert [turn.user for turn in pass_on(shares, turns[:5], next_served)] == [*"bbbaa"]


def test_a_user_with_one_long_call_still_has_turns_among_a_crowd():
    shares = Shares(4, 1)
    _, *turns = (shares.take(user, 0) for user in "abcde")
    next_served = queue_up(shares, "afg")
    assert [turn.user for turn in pass_on(shares, turns[:3], next_served)] == [*"afg"]


def test_a_spare_place_is_handed_to_a_newcomer_and_not_to_who_waited_longer():
    shares = Shares(2, 1)
    turns, spare = all_for("a", shares), shares.take("b", 0)
    next_served = queue_up(shares, "ac")
    assert [turn.user for turn in pass_on(shares, [spare, turns[0]], next_served)] == [*"ca"]


def test_a_turn_passes_only_to_a_user_who_could_have_taken_it():
    shares = Shares(2, 1)
    assert all(shares.pass_to("a", shares.take(token, 0)) for token in range(2))
    assert not shares.pass_to("a", shares.take("a third token", 0))
    assert shares.pass_to("b", shares.take("b's token", 0))
    assert all_for("c", shares) == []


def test_no_place_is_lost_or_doubled_and_no_user_is_remembered():
    shares, inside, counts = Shares(4, 2), set(), Counter()

    def hurry(seed):
        chance = random.Random(seed)
        for _ in range(300):
            try:
                turn = shares.take(chance.choice([0, seed, chance.random()]), chance.random() / 999)
            except NoTurn:
                continue
            inside.add(turn)
            threading.Event().wait(chance.random() / 3000)
            counts[len(inside)] += 1
            inside.remove(turn)
            shares.give_back(turn)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(hurry, range(16)))
    assert max(counts) <= 6 and (shares._held, shares._queues) == ({}, {})
    assert [len(all_for(user, shares)) for user in "abcd"] == [4, 1, 1, 0]
