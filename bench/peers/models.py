"""The catalogue through the libraries that also return models: redis-om on RediSearch, and SQLAlchemy on PostgreSQL.

Each reads what another peer has loaded. It counts, and then takes the page from the nearer end.
"""

import importlib.metadata
import operator
from functools import reduce

import redis

from bench.harness import require
from bench.harness.contest import from_nearer_end
from bench.harness.data import Product
from bench.harness.programs import Missing
from bench.harness.shapes import SIZE


class Models:
    def ways(self, shape, offset):
        return {"count, then page": lambda: self._page(self._conditions(shape), offset)}

    def answer(self, result):
        total, models = result
        return total, [{name: getattr(model, name) for name in Product.model_fields} for model in models]

    def _conditions(self, shape):
        def column(name):
            return getattr(self.model, name)

        terms = [column(name) == value for name, value in shape.tags.items()]
        if shape.either:
            terms.append(reduce(operator.or_, (column(name) == value for name, value in shape.either.items())))
        terms += [column(name) != value for name, value in shape.without.items()]
        return terms + [(column(name) >= low) & (column(name) <= high) for name, (low, high) in shape.ranges.items()]


class RedisOm(Models):
    name = "redis-om"

    def __init__(self, bench, index):
        om = require("redis_om")
        if not (index and index.is_current):
            raise Missing("it needs RediSearch 2 or later")
        bench.version(self.name, importlib.metadata.version(self.name))
        options = {"decode_responses": True, "protocol": 2, "socket_timeout": None}
        client = bench.enter_context(redis.Redis.from_url(index.server.url, **options))
        # redis-om asks about a JSON command, and redis-py cannot parse the reply of a server that lacks it.
        client.set_response_callback("COMMAND", lambda reply, **options: reply)

        class Item(om.HashModel, index=True):
            id: int = om.Field(primary_key=True)
            status: str = om.Field(index=True)
            category: str = om.Field(index=True)
            brand: str = om.Field(index=True)
            price: int = om.Field(index=True, sortable=True)
            created: int = om.Field(index=True, sortable=True)

            class Meta:
                database, index_name = client, "index"

        self.model = Item

    def _page(self, conditions, offset):
        def fetch(offset, size, reverse):
            return self.model.find(*conditions).sort_by("created" if reverse else "-created").page(offset, size)

        return from_nearer_end(self.model.find(*conditions).count(), offset, SIZE, fetch)


class SqlAlchemy(Models):
    name = "SQLAlchemy"

    def __init__(self, bench, postgres):
        self._sql, orm = require("sqlalchemy"), require("sqlalchemy.orm")
        bench.version(self.name, self._sql.__version__)
        port = postgres.cursor.connection.info.port
        engine = self._sql.create_engine(
            f"postgresql+psycopg://bench@127.0.0.1:{port}/postgres", isolation_level="AUTOCOMMIT"
        )
        bench.callback(engine.dispose)
        self._session = bench.enter_context(orm.Session(engine))

        class Item(orm.declarative_base()):
            __table__ = self._sql.Table("t", self._sql.MetaData(), autoload_with=engine)

        self.model = Item

    def _page(self, conditions, offset):
        select, created = self._sql.select, self.model.created

        def fetch(offset, size, reverse):
            ordered = select(self.model).where(*conditions).order_by(created if reverse else created.desc())
            return self._session.scalars(ordered.offset(offset).limit(size)).all()

        self._session.expunge_all()  # or it would answer with the objects that it has seen
        total = self._session.scalar(select(self._sql.func.count()).select_from(self.model).where(*conditions))
        return from_nearer_end(total, offset, SIZE, fetch)
