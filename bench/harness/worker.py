"""A new Python process that calls functions on request. It can import zpage from another folder than ours."""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import zpage

ROOT = Path(__file__).parents[2]
OUR_SOURCE = Path(zpage.__file__).parents[1]

#: In a worker, what is entered here is closed as the worker ends.
cleanup = ExitStack()


class Worker:
    """Functions, arguments and results travel as pickles. A failure prints its traceback and ends the worker."""

    def __init__(self, source=OUR_SOURCE):
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT)])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def start(self, function, *arguments):
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()

    def result(self):
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise RuntimeError("a worker failed; its traceback is above") from None

    def call(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate()


def serve():
    # Whatever else is printed, here or by a child process, must stay out of the results.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with results, cleanup:
        while sys.stdin.buffer.peek():
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), results)
            results.flush()
