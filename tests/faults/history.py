"""What the clients of the bank were told, and the check of that against the database."""

from collections import Counter
from dataclasses import dataclass, field

ACCOUNTS, OPENING_BALANCE = 20, 1000


@dataclass
class Transfer:
    user: str
    arguments: dict
    outcomes: list = field(default_factory=list)
    """For each attempt: `acknowledged`, `rolled back`, `unknown` or `wrong user`."""


def some_transfer(number, chance):
    payer, payee = chance.sample(range(ACCOUNTS), 2)
    arguments = {"key": f"key {number}", "payer": payer, "payee": payee}
    return Transfer(f"user{number % 7}", arguments | {"amount": chance.randint(1, 400)})


def open_accounts(db):
    db("CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL)")
    db("CREATE TABLE ledger (key text, made_by text, payer int, payee int, amount int)")
    db(
        "INSERT INTO accounts SELECT n, %s FROM generate_series(0, %s) n",
        OPENING_BALANCE,
        ACCOUNTS - 1,
    )


def violations(db, transfers):
    ledger = db("SELECT * FROM ledger")
    times, makers = Counter(row[0] for row in ledger), {row[0]: row[1] for row in ledger}
    for transfer in transfers:
        key, outcomes = transfer.arguments["key"], set(transfer.outcomes)
        if "wrong user" in outcomes or makers.get(key, transfer.user) != transfer.user:
            yield f"{key} reached the wrong user"
        if "acknowledged" in outcomes and times[key] == 0:
            yield f"{key} was acknowledged but is lost"
        if times[key] > 1:
            yield f"{key} was written {times[key]} times"
        if outcomes == {"rolled back"} and times[key]:
            yield f"{key} was reported as rolled back but is there"
    expected = Counter(dict.fromkeys(range(ACCOUNTS), OPENING_BALANCE))
    for _, _, payer, payee, amount in ledger:
        expected[payer] -= amount
        expected[payee] += amount
    if dict(db("SELECT id, balance FROM accounts")) != dict(expected) or min(expected.values()) < 0:
        yield "the balances do not add up"
