"""Runs the examples of the README and of each page under docs/.

A page's blocks run in order, in one temporary folder, with ZPAGE_URL naming an empty server:

- ``pycon`` blocks are doctests, and ``python`` blocks are executed, all in one namespace.
- In a ``console`` block each ``$`` line goes to bash, and what it prints (stdout and stderr) must match the
  lines below it. It must succeed, unless those lines show an error or are followed by ``$ echo $?``.

In expected output ``...`` matches anything, and any run of white space matches any other.
"""

import doctest
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import zpage
from tests.servers import Server, programs

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n(?:> ?.*\n)*)", re.MULTILINE)


def examples(page):
    """The blocks to run: each one's language, the index of its first line, and its text."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    blocks = [(token.info.strip(), token.map[0] + 1, token.content) for token in tokens if token.type == "fence"]
    return [block for block in blocks if block[0] in ("pycon", "python", "console")]


def run_page(page, namespace):
    for language, line, text in examples(page):
        if language == "python":
            exec(compile("\n" * line + text, page, "exec"), namespace)
        elif language == "pycon":
            run_doctest(text, namespace, page, line)
        else:
            run_console(text, f"{page.name}, the block at line {line}")


def run_doctest(text, namespace, page, line):
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), line)
    assert test.examples, f"{page.name}, line {line}: a pycon block needs a >>> line"
    test.globs = namespace  # not a copy, so that functions defined earlier see later names
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=FLAGS | doctest.FAIL_FAST).run(
        test, out=report.append, clear_globs=False
    )
    assert not report, "".join(report)


def run_console(text, place):
    before, *parts = _COMMAND.split(text)
    assert parts and not before.strip(), f"{place}: a console block starts with a $ line"
    commands, status = parts[::2], 0
    for command, expected, following in zip(commands, parts[1::2], [*commands[1:], ""], strict=True):
        script = f"(exit {status})\n" + re.sub(r"\n> ?", "\n", command)
        done = subprocess.run(
            ["bash", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )
        status = done.returncode
        story = f"{place}\n$ {command}Expected:\n{expected}Got, with status {status}:\n{done.stdout}"
        assert doctest.OutputChecker().check_output(expected, done.stdout, FLAGS), story
        assert status == 0 or "Error" in expected or following.strip() == "echo $?", story


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """A real module's namespace, in which Pydantic can resolve a model's annotations."""
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    yield vars(module)
    for lock in tmp_path.rglob("server.lock"):
        zpage.stop(lock.parent)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, namespace, monkeypatch):
    with Server(programs()[0]) as server:
        monkeypatch.setenv("ZPAGE_URL", server.url)
        run_page(page, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    tokens = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    targets = {str(child.attrs.get("href") or child.attrs.get("src") or "").partition("#")[0] for child in inline}
    assert [target for target in targets if ":" not in target and not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "pycon\n>>> 1 + 1\n3",
        "pycon\n1 + 1",
        "python\nassert 1 + 1 == 3",
        "console\n$ echo 2\n3",
        "console\n$ echo 2",
        "console\n$ false",
        "console\n$ false\n$ echo $?\n0",
    ],
)
def test_a_wrong_example_fails(block, namespace, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page, namespace)


def test_blocks_share_their_names_and_folder(namespace, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```console\n$ cat > n <<EOF\n> 2\n> EOF\n$ echo \\\n  a b\na ...\n$ false\n$ echo $?\n1\n```\n"
        "```python\nfrom pathlib import Path\nn = int(Path('n').read_text())\n```\n"
        "```pycon\n>>> n += 1\n```\n```sh\nexit 1\n```\n"
    )
    run_page(page, namespace)
    assert namespace["n"] == 3
