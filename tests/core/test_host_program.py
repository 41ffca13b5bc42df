"""zpage is a guest in its user's process, and leaves that process's settings as they were."""

import subprocess
import sys

import openpyxl

PROGRAM = """
import csv, ctypes, gc, io, logging, os, signal, sys, warnings
import numpy, openpyxl, pydantic, redis.asyncio  # what these do when they are imported is their own affair

def settings():
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit()),
        "signals": list(map(signal.getsignal, signal.valid_signals())),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "csv": csv.field_size_limit(),
    }

def watch(*_):
    changed.update(name for name, value in settings().items() if value != before[name])

class Watched(io.FileIO):
    def read(self, *size):
        watch()
        return super().read(*size)

class Watcher:
    find_spec = watch

before, changed = settings(), set()
sys.meta_path.insert(0, Watcher())
import zpage, zpage.files

url, *paths = sys.argv[1:]
with zpage.connect(url) as db:
    for path in paths:
        zpage.files.import_file(db, Watched(path), "note", sort=["n"], new_ids=True)
    notes = db.collection("note")
    print(notes.where().sum("n"), len(notes.where().first()["text"]))
watch()
print(sorted(changed))
"""


def test_no_setting_of_the_process_changes_even_for_a_while(server, tmp_path):
    (tmp_path / "notes.csv").write_text(f"n,text\n1,{'x' * 200_000}\n")
    book = openpyxl.Workbook()
    for row in (["n", "text"], [2, "y"]):
        book.active.append(row)
    book.save(tmp_path / "notes.xlsx")
    command = [sys.executable, "-c", PROGRAM, server.url, "notes.csv", "notes.xlsx"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("3 200000\n[]\n", "")
