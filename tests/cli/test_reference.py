"""Keeps docs/cli.md equal to the commands' own help. To write it again: python -m tests.cli.test_reference"""

import re
import shlex
from enum import EnumType
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from typer.main import get_command

from zpage.cli.app import COMMANDS, build, function_of

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARKER = "<!-- The rest is written by `python -m tests.cli.test_reference`, from the commands' help. -->\n"
PROGRAM = get_command(build())
SHARED = ("--url",)


def examples(command):
    return re.findall(r"(?m)^ +(.*\bzpage .*)$", command.help.partition("\b")[2])


def choices(hint):
    if isinstance(hint, EnumType):
        return [member.value for member in hint]
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for part in get_args(hint) for choice in choices(part)]


def section(name, command):
    hints = get_type_hints(function_of(name))
    usage, rows = [f"zpage {name}"], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            shown = parameter.metavar or parameter.name.upper()
            optional = shown if parameter.required or "[" in shown else f"[{shown}]"
            usage.append(optional + "..." * (parameter.nargs == -1))
        elif parameter.opts[0] in SHARED:
            continue
        else:
            value = parameter.metavar or r"\|".join(choices(hints[parameter.name])) or "VALUE"
            shown = ", ".join(parameter.opts + parameter.secondary_opts) + ("" if parameter.is_flag else f" {value}")
        default = parameter.default
        has_default = not (default is None or default is False or parameter.required)
        meaning = parameter.help + (f" Default: `{default}`." if has_default else "")
        rows.append(f"| `{shown}` | {meaning} |".replace("<", "&lt;"))
    prose = command.help.partition("\b")[0].strip()
    table = "\n".join(["| Option | Meaning |", "| --- | --- |", *rows]) + "\n\n" if rows else ""
    return f"## {name}\n\n`{' '.join(usage)}`\n\n{prose}\n\n{table}```sh\n" + "\n".join(examples(command)) + "\n```\n"


def reference():
    preface = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    commands = PROGRAM.commands
    contents = [f"| [{name}](#{name}) | {command.help.splitlines()[0]} |" for name, command in commands.items()]
    parts = [
        "\n".join(["| Command | Purpose |", "| --- | --- |", *contents, ""]),
        *map(section, commands, commands.values()),
    ]
    return preface + MARKER + "\n" + "\n".join(parts)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_itself(name):
    command = PROGRAM.commands[name]
    assert [parameter.name for parameter in command.params if not parameter.help] == []
    assert examples(command)
    for example in examples(command):
        words = shlex.split(re.split(" [|>] ", example.partition(f"zpage {name}")[2])[0], comments=True)
        command.make_context(name, words)  # raises on an unknown option or a missing argument


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run: python -m tests.cli.test_reference"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
