"""The benchmarks. Most modules here are one suite each; ``python -m bench --help`` says how to run them.

A suite has a docstring (its title, then its method), ``SIZES`` (the row counts of a full run) and
``run(bench)``, which is called once for each size with a ``harness.Bench``. What suites share is in
``harness``, and what zpage is compared with is in ``peers``.
"""
