"""Run the named suites, or all of them: `python -m benchmarks [SUITE ...]`."""

import argparse
import importlib

SUITES = (
    "peers",
    "stages",
    "sweep",
    "limits",
    "starting",
    "engines",
    "memory",
    "drop_ins",
    "growing",
    "vectors",
    "serving",
    "accuracy",
    "fitting",
    "table_jobs",
    "reading",
    "commands",
    "cluster",
)
ON_REQUEST = ("gpu",)  # it needs a card

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES + ON_REQUEST))
    asked = parser.parse_args().suites
    if unknown := set(asked) - set(SUITES + ON_REQUEST):
        parser.error(f"no such suite: {', '.join(unknown)}")
    for suite in asked or SUITES:
        print(f"\n## {suite}\n", flush=True)
        importlib.import_module(f"benchmarks.{suite}").main()
