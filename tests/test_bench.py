"""The benchmark runs, and its check of answers can fail. Nothing here depends on a time."""

import json
import shutil

import pytest

from bench.__main__ import main
from bench.corners import corners
from bench.harness import Disagreement
from bench.harness.contest import fastest
from bench.harness.worker import ROOT
from bench.jobs import CALLS, JOBS


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    """Runs a suite at a tiny size beside SQLite and the recipes, the peers that need no install."""
    monkeypatch.setenv("ZPAGE_BENCH_INITDB", str(tmp_path / "absent"))
    monkeypatch.setenv("ZPAGE_BENCH_REDISEARCH", str(tmp_path / "absent"))
    monkeypatch.setattr("bench.harness.timing.PATIENCE", 0)
    monkeypatch.setattr("bench.interfaces.LOADED", 100)

    def run(suite, rows, *options):
        status = main([suite, "--rows", str(rows), "--out", str(tmp_path), *options])
        return status, json.loads((tmp_path / f"{suite}-{rows}.json").read_bytes())

    return run


def test_all_contenders_give_the_right_pages_and_missing_ones_are_named(run_suite):
    status, report = run_suite("paging", 2000)
    assert (status, report["failure"]) == (0, None)
    assert set(report["missing"]) == {"PostgreSQL", "RediSearch", "redis-om"}
    pages = next(table for table in report["tables"] if table["title"] == "Pages")
    lines = [dict(zip(pages["columns"], row, strict=True)) for row in pages["rows"]]
    assert len(lines) == 21
    names = ["zpage", "zpage async", "zpage, tailored", "SQLite", "SQLite, tailored", "recipes"]
    assert all(line[name] for line in lines for name in names)
    values = {measure["name"]: measure["value"] for measure in report["measures"]}
    assert values["Bulk load, against RediSearch through redis-py"] is None


def test_a_wrong_page_fails_the_run(run_suite, monkeypatch):
    monkeypatch.setattr("bench.peers.sql.backwards", lambda order: order)
    status, report = run_suite("paging", 2000)
    assert status == 1
    assert report["failure"].startswith("Disagreement: SQLite")


def test_every_way_is_checked_and_not_only_the_fastest():
    with pytest.raises(Disagreement, match="the oracle gave 2, but second gave 3"):
        fastest("one and one", 2, {"first": lambda: 2, "second": lambda: 3})


@pytest.mark.thorough
def test_every_interface_gives_the_right_answers(run_suite):
    status, report = run_suite("interfaces", 1000)
    assert (status, report["failure"]) == (0, None)
    [table] = report["tables"]
    lines = {feature: times for feature, *times in table["rows"]}
    assert len(lines) == 16 and all(lines["middle page"])
    assert [time is None for time in lines["rank"]] == [False, False, True, True, True, False]


@pytest.mark.thorough
def test_every_interface_gives_the_right_searches_groups_and_places(run_suite):
    status, report = run_suite("features", 1000)
    assert (status, report["failure"]) == (0, None)
    assert all(next(times for feature, *times in report["tables"][0]["rows"] if feature == "ranked search"))


def test_replicas_give_the_right_pages(run_suite, monkeypatch):
    monkeypatch.setattr("bench.replicas.CLIENTS", 1)
    monkeypatch.setattr("bench.replicas.SECONDS", 0.05)
    status, report = run_suite("replicas", 1000)
    assert (status, report["failure"], len(report["tables"][0]["rows"])) == (0, None, 3)


def test_a_write_that_does_nothing_fails_the_run(run_suite, monkeypatch):
    monkeypatch.setattr("bench.clients.Library.update", lambda *arguments: None)
    status, report = run_suite("interfaces", 1000)
    assert status == 1
    assert report["failure"].startswith("Disagreement: update")


@pytest.mark.thorough
@pytest.mark.parametrize("suite", ["places", "frames"])
def test_places_and_frames_are_those_of_the_oracle(run_suite, suite):
    status, report = run_suite(suite, 1000)
    assert (status, report["failure"]) == (0, None)
    assert all(first_call > 0 for *_, first_call, _ in report["tables"][-1]["rows"])


@pytest.mark.thorough
def test_iteration_and_facets_of_odd_data_are_those_of_the_oracle(run_suite, monkeypatch):
    monkeypatch.setattr("bench.corners.corners", lambda rows: corners(rows)[:1])
    status, report = run_suite("corners", 1000)
    assert (status, report["failure"]) == (0, None)
    assert len(report["tables"][1]["rows"]) == 4 and all(all(line[:5]) for line in report["tables"][1]["rows"])


@pytest.mark.parametrize("suite", ["groups", "places", "frames"])
def test_answers_from_before_the_writes_fail_the_run(run_suite, monkeypatch, suite):
    monkeypatch.setattr("zpage.Collection.put_many", lambda *arguments: None)
    status, report = run_suite(suite, 1000)
    assert status == 1
    assert report["failure"].startswith("Disagreement: zpage")


@pytest.mark.thorough
def test_all_contenders_give_the_right_groups(run_suite, monkeypatch):
    monkeypatch.setattr("bench.groups.GROUPINGS", [None, "model"])
    monkeypatch.setattr("bench.groups.FILTERS", {"10%": "site", "all": None})
    status, report = run_suite("groups", 1000)
    assert (status, report["failure"]) == (0, None)
    [table] = report["tables"]
    lines = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    names = "zpage", "zpage, 1 Gbit/s", "SQLite", "zpage, first call", "The same, 1 Gbit/s"
    assert len(lines) == 8 and all(line[name] for line in lines for name in names)


@pytest.mark.thorough
def test_the_scoreboard_times_every_job_beside_a_commit(run_suite):
    status, report = run_suite("quick", 1000, "--against", "HEAD")
    assert (status, report["failure"]) == (0, None)
    warm, cold = (table["rows"] for table in report["tables"])
    assert [name for name, *_ in warm] == list(JOBS)
    assert {name.split(":")[0] for name, *_ in cold} == {"groups", "facets", "places", "frames", "search", "iteration"}
    assert all(figure > 0 for _, *figures in warm + cold for figure in figures)


@pytest.mark.thorough
def test_small_calls_give_the_answers_of_the_last_release(run_suite):
    status, report = run_suite("calls", 1000)
    assert (status, report["failure"]) == (0, None)
    assert [name for name, *_ in report["tables"][0]["rows"]] == list(CALLS)


def test_the_scoreboard_fails_if_the_commits_answer_differently(run_suite, monkeypatch, tmp_path):
    source = shutil.copytree(ROOT / "src", tmp_path / "src")
    with (source / "zpage/__init__.py").open("a") as file:
        file.write("Collection.get = lambda *arguments: None\n")
    monkeypatch.setattr("bench.quick.source_of", lambda commit, folder: source)
    status, report = run_suite("quick", 1000, "--jobs", "paging: count", "records: get")
    assert status == 1
    assert report["failure"].startswith("Disagreement: records: get")
    assert [name for name, *_ in report["tables"][0]["rows"]] == ["paging: count"]


@pytest.mark.parametrize("option", ["--against", "--jobs"])
def test_the_scoreboard_names_an_unknown_commit_or_job(run_suite, option):
    status, report = run_suite("quick", 1000, option, "nonesuch")
    assert status == 1 and "nonesuch" in report["failure"]
