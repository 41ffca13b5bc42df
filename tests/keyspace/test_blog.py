import subprocess
import sys
from pathlib import Path

BLOG = Path(__file__).parents[2] / "examples" / "blog.py"
EXPECTED = """\
Ids: 1 2 3
The slug lua is taken
Tagged redis and python: paging
Tagged lua or python: typing, lua, paging
Tagged python but not redis: typing
From January and February: lua, paging
Search for pyhton: typing, paging
Search for script: <mark>Scripts</mark> in Lua
Most visited: lua, paging, typing
Rank of paging: 2
Comments, page 3 of 3: #3 #2 #1
After removing paging: typing, lua
Comments left: 0
"""


def test_the_blog_runs_once_and_then_leaves_its_data_alone(server):
    command = [sys.executable, BLOG, server.url]
    assert subprocess.check_output(command, text=True) == EXPECTED
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1 and "empty database" in again.stderr
    assert server.client.hget("article:2", "visits") == b"3"
