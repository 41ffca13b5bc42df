"""Stats, spans and the log of slow queries."""

import json
import subprocess
import sys
from typing import Annotated

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from typer.testing import CliRunner

import zpage
from zpage.cli.app import build

FIELDS = {
    "email": Annotated[str, zpage.Unique],
    "age": Annotated[int, zpage.Sort],
    "about": Annotated[str, zpage.Search, zpage.Text],
}


def people(db, count, name="person"):
    collection = db.collection(name, FIELDS)
    collection.add_many({"email": f"secret{n}@example.com", "age": n % 90, "about": f"word{n}"} for n in range(count))
    return collection


@pytest.mark.usefixtures("unfollowed")
@pytest.mark.parametrize("target", ["server", "cluster"])
def test_stats_add_up_to_what_the_server_says(server, cluster, target, either_connect):
    host = server if target == "server" else cluster
    db = either_connect(host.url)
    people(db, 10, "person2")
    stats = people(db, 1500).stats()

    def usage(pattern):
        return sum(host.client.memory_usage(key, samples=0) for key in host.client.scan_iter(pattern, 5000))

    by_marker = {(*index.fields, index.kind): index.bytes for index in stats.indexes}
    assert set(by_marker) == {
        ("id", "Sort"),
        ("email", "Unique"),
        ("age", "Sort"),
        ("about", "Search"),
        ("about", "Text"),
    }
    assert list(by_marker.values()) == sorted(by_marker.values(), reverse=True)
    assert by_marker["id", "Sort"] == pytest.approx(usage("zpage:person:{*}:??????????*:2:*"), rel=0.1)
    assert (stats.rows, stats.record_bytes) == (1500, pytest.approx(usage("person:*"), rel=0.05))
    assert stats.bytes - stats.record_bytes == pytest.approx(usage("zpage:person:*"), rel=0.1)
    assert stats.bytes == stats.record_bytes + stats.shared_bytes + sum(by_marker.values())


def test_stats_are_not_for_one_tenant(db):
    with pytest.raises(zpage.InvalidQuery, match="cover every record"):
        people(db, 0).within(age=1).stats()


def test_the_stats_command(db, server):
    stats = people(db, 30).stats()

    def run(*arguments):
        return CliRunner().invoke(build(["stats"]), ["stats", *arguments, "--url", server.url]).stdout

    assert run().splitlines()[1].split()[:3] == ["person", "30", str(stats.record_bytes)]
    assert ["Unique", "email"] in [line.split()[:2] for line in run("person").splitlines()]
    assert json.loads(run("person", "--format", "json"))["record_bytes"] == stats.record_bytes


def test_a_slow_query_is_logged_without_its_values(server, either_connect, caplog, monkeypatch):
    people(either_connect(server.url, slow_ms=60_000), 3).where().page()
    assert caplog.records == []
    monkeypatch.setenv("ZPAGE_SLOW_MS", "0")
    everyone = either_connect(server.url).collection("person").within(age__gte=1)
    everyone.where(~zpage.Q(email="secret1@example.com")).search("secret").order_by("-age").page()
    with pytest.raises(zpage.InvalidQuery):
        everyone.where(secret=1).order_by("secret").count()
    with pytest.raises(zpage.InvalidQuery):
        everyone.where(age__secret=1).order_by("age.secret@59.9,10.7").count()
    assert [(record.name, record.getMessage().partition("ms: ")[2]) for record in caplog.records] == [
        ("zpage", "person.within(age__gte=?).where(email=?).search(?).order_by(-age).page"),
        ("zpage", "person.within(age__gte=?).where(?=?).order_by(?).count"),
        ("zpage", "person.within(age__gte=?).where(?=?).order_by(?).count"),
    ]
    assert "secret" not in str([vars(record) for record in caplog.records])
    with pytest.raises(zpage.InvalidSetting, match="milliseconds"):
        either_connect(server.url, slow_ms=-1)


def test_each_call_is_a_span_without_its_values(either_db, monkeypatch):
    collection, exporter, provider = people(either_db, 3), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # a process can set one only once
    collection.where(email="secret1@example.com").count()
    with pytest.raises(zpage.InvalidValue, match="secret"):
        collection.update(1, age="secret")
    count, update = exporter.get_finished_spans()
    assert (count.name, count.kind, count.status.is_ok) == ("count person", trace.SpanKind.CLIENT, True)
    assert count.attributes["db.query.text"] == "person.where(email=?)"
    assert (update.name, update.status.is_ok, update.attributes["error.type"]) == (
        "update person",
        False,
        "InvalidValue",
    )
    assert "secret" not in count.to_json() + update.to_json()


def test_groups_and_transactions_are_spans_too(db, monkeypatch):
    collection, exporter, provider = people(db, 3), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with db.transaction() as transaction:
        transaction.on(collection).delete(1)
    assert len(collection.where().group_by("age").aggregate(n=zpage.Count())) == 2
    assert [span.name for span in exporter.get_finished_spans()] == ["transaction", "aggregate person"]


def test_a_page_imports_no_more_than_it_needs(db, server):
    people(db, 1)
    program = (
        "import sys, redis.asyncio; before = set(sys.modules); import zpage;"
        f"zpage.connect({server.url!r}).collection('person').where().page(); print(*set(sys.modules) - before)"
    )
    imported = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    }
    assert "zpage" in imported and not imported & {"opentelemetry", "numpy", "prometheus_client", "fastapi"}
