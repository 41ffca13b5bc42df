"""Random transactions and bulk changes agree with plain Python, and money is never lost."""

import multiprocessing
import random
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given

import zpage
from tests.core import oracle
from tests.core.test_compound_oracle import IndexedWorld
from tests.core.test_oracle import examples, seeds
from tests.core.transacting import transact
from tests.core.world import World
from tests.servers import Server, wait_until


class Refused(Exception):
    """Holds the error that zpage has to raise."""


class TransactingWorld(World):
    """Each ``draw_`` method gives a call, and a function that applies it to the dict and returns its result."""

    def condition(self):
        return self.rng.choice([("and",)] * 8 + [self.tree(1), ("not", ("note__contains", "a"))])

    def existing(self, id, condition=("and",)):
        if id not in self.records:
            raise Refused(zpage.NotFound)
        if not oracle.matches(self.records[id], condition):
            raise Refused(zpage.Conflict)
        return self.records[id]

    def store(self, record):
        if self.is_duplicate(record):
            raise Refused(zpage.Conflict)
        self.records[record["id"]] = record
        return record

    def values(self):
        """Unique values often pass from one record to another."""
        record = self.record()
        return record | {"code": self.rng.choice([None, *range(12)])} if "code" in record else record

    def draw_add(self, id):
        record = self.values() | ({"id": id} if id not in self.records or self.rng.random() < 0.1 else {})

        def apply():
            if record["id"] in self.records:
                raise Refused(zpage.Conflict)
            return self.store(record)

        return lambda it: it.add(record), apply

    def draw_put(self, id):
        record = self.values() | {"id": id}
        return lambda it: it.put(record), lambda: self.store(record)

    def draw_update(self, id):
        changes, condition = dict(self.rng.sample(list(self.values().items())[1:], 3)), self.condition()
        return (
            lambda it: it.update(id, only_if=oracle.to_q(condition), **changes),
            lambda: self.store(self.existing(id, condition) | changes),
        )

    def draw_increment(self, id):
        field, by, condition = self.rng.choice(["level", "count", "price"]), self.rng.randint(-1, 1), self.condition()

        def apply():
            record = self.existing(id, condition)
            return self.store(record | {field: (record[field] or 0) + by})[field]

        return lambda it: it.increment(id, field, by, only_if=oracle.to_q(condition)), apply

    def draw_delete(self, id):
        condition = self.condition()
        return (
            lambda it: it.delete(id, only_if=oracle.to_q(condition)),
            lambda: id in self.records and self.records.pop(self.existing(id, condition)["id"]) is not None,
        )

    def draw_expire(self, id):
        ttl = self.rng.choice([None, 1000])
        return lambda it: it.expire(id, ttl), lambda: self.existing(id) and None

    def transaction(self, db):
        before, ids, calls, results = dict(self.records), [self.some_id() for _ in range(4)], [], []
        draws = [
            self.draw_add,
            self.draw_put,
            self.draw_update,
            self.draw_increment,
            self.draw_delete,
            self.draw_expire,
        ]
        try:
            for _ in range(self.rng.randint(1, 9)):
                call, apply = self.rng.choice(draws)(self.rng.choice(ids))
                calls.append((self.things, call))
                results.append(apply())
        except Refused as refused:
            self.records = before
            with pytest.raises(refused.args[0]) as caught:
                transact(db, *calls, (self.things, lambda it: it.delete(ids[0])))
            assert caught.value.position == len(calls)
        else:
            assert transact(db, *calls) == results

    def change_matches(self):
        tree, color = self.tree(1), self.maybe("color")
        query, matches = self.things.where(oracle.to_q(tree)), oracle.select(self.records.values(), tree)

        def change(record):
            return record | {"color": color, "count": (record["count"] or 0) + 1}

        if self.rng.random() < 0.5:
            self.records |= {it["id"]: change(it) for it in matches}
            assert query.modify(change, all=True) == len(matches)
        else:
            self.records |= {it["id"]: it | {"color": color} for it in matches}
            assert query.update(color=color, all=True) == len(matches)

    def run_with(self, db, steps):
        for step in range(steps):
            if step % 10 == 2:
                self.rng.choice([self.put_many, self.change_matches])()
            self.transaction(db)
            self.compare()
        self.expect_whole()


class WithCompoundIndexes(TransactingWorld, IndexedWorld):
    pass


@pytest.mark.parametrize(
    ("world", "options"),
    [
        (TransactingWorld, {}),
        (TransactingWorld, {"id_type": str, "storage": "json"}),
        (TransactingWorld, {"partitions": 3}),
        (WithCompoundIndexes, {}),
    ],
)
@examples(12)
@given(seed=seeds)
def test_transactions(db, server, small_leaves, world, options, seed):
    world(db, random.Random(seed + len(options)), **options).run_with(db, 35)
    assert server.client.keys("*scratch*") == []


def open_books(db, kind):
    fields = {"balance": Annotated[kind, zpage.Sort]}
    return db.collection("account", fields), db.collection("transfer", {"source": int, "target": int, "amount": int})


def move_money(url, kind, seed):
    """A whole number is added to on the server, and a Decimal is read first."""
    db, rng = zpage.connect(url), random.Random(seed)
    while True:
        with suppress(zpage.Conflict, zpage.OutcomeUnknown, zpage.Unavailable):
            accounts, transfers = open_books(db, kind)
            while True:
                (source, target), amount = rng.sample(range(1, 6), 2), rng.randint(1, 60)
                with db.transaction() as tx:
                    tx.on(accounts).increment(target, "balance", amount)
                    tx.on(transfers).add({"source": source, "target": target, "amount": amount})
                    tx.on(accounts).increment(source, "balance", -amount, only_if=zpage.Q(balance__gte=amount))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", [int, Decimal])
def test_money_is_kept_while_clients_and_the_server_are_killed(program, kind):
    def start(seed):
        process = multiprocessing.get_context("fork").Process(target=move_money, args=(server.url, kind, seed))
        process.start()
        return process

    def has_moved(count):
        balances = [it["balance"] for it in accounts.where().page().items]
        assert sum(balances) == 500 and min(balances) >= 0
        return transfers.where().count() >= count

    with Server(program, appendonly="yes", appendfsync="no") as server, zpage.connect(server.url) as db:
        accounts, transfers = open_books(db, kind)
        accounts.add_many([{"balance": 100}] * 5)
        clients = [start(seed) for seed in range(4)]
        try:
            for round in range(1, 9):
                wait_until(lambda round=round: has_moved(20 * round))
                victim = clients.pop(0)
                assert victim.is_alive()
                victim.kill()
                victim.join()
                clients.append(start(10 + round))
                if round % 3 == 0:
                    server.kill()
                    server.start()
        finally:
            for client in clients:
                client.kill()
                client.join()
        server.client.client_kill_filter(_type="normal")  # or a dead client's last transaction might still be waiting
        expected = dict.fromkeys(range(1, 6), 100)
        for transfer in transfers.where():
            expected[transfer["source"]] -= transfer["amount"]
            expected[transfer["target"]] += transfer["amount"]
        assert {it["id"]: it["balance"] for it in accounts.where()} == expected
        assert accounts.check().problems == transfers.check().problems == []
