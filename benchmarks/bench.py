"""Times workloads in Kiln and then in PyTorch, and writes a table.

A FILTER is a group, such as `models`, a part of a name, or NAME:SIZE[:SIZE...] for one workload at other
sizes. Without a filter, every workload for the device runs.
"""

import argparse
import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import report
from results import BenchmarkError, Row, Workload
from runner import HERE, Runner


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("program", type=Path, help=argparse.SUPPRESS)
    add("filters", nargs="*", metavar="FILTER")
    add("--device", help="Kiln's name for it (default: KILN_DEVICE, else the best one present)")
    add("--list", action="store_true", help="only list the workloads that would run")
    add("--alone", action="store_true", help="leave PyTorch out")
    rounds = "turns of each side (default: 3 for a whole model, else 1); 0 times nothing"
    add("--rounds", type=int, choices=range(100), metavar="N", help=rounds)
    precompile = "first compile PyTorch's side of the whole models, N at a time"
    add("--precompile", type=int, choices=range(1, 100), metavar="N", help=precompile)
    add("--out", type=Path, default=HERE.parent / "build/comparison", help="the folder of the results")
    add("--title", help="the chart's title (default: the device)")
    return parser.parse_intermixed_args()


def select(text: str, known: dict[str, Workload]) -> list[Workload]:
    name, *sizes = text.split(":")
    if sizes and name in known:
        count = len(known[name].sizes)
        if len(sizes) != count or not all(size.isdecimal() and int(size) > 0 for size in sizes):
            raise BenchmarkError(f"{name} takes {count} size(s) of 1 or more, got '{text}'")
        return [replace(known[name], sizes=[int(size) for size in sizes])]
    usual = [workload for workload in known.values() if workload.applies]
    chosen = [workload for workload in usual if text == workload.group or text in workload.name]
    if not chosen and text not in known:
        names = " ".join(workload.name for workload in usual)
        raise BenchmarkError(f"no workload matches '{text}'; those for this device are: {names}")
    return chosen or [known[text]]


def has_torch() -> bool:
    if find_spec("torch"):
        return True
    if os.environ.get("KILN_PYTHON"):
        raise BenchmarkError(f"KILN_PYTHON: {sys.executable} has no PyTorch")
    print("python3 has no PyTorch, so Kiln runs alone; KILN_PYTHON names another Python", file=sys.stderr)
    return False


def measure_all(runner: Runner, chosen: list[Workload], arguments: argparse.Namespace) -> bool:
    """Prints each row as it is measured, and returns whether every workload could be."""
    # The ops that are bound by memory are held against a copy, which therefore comes first.
    if any(workload.work == "bytes" for workload in chosen):
        copies = [workload for workload in chosen if workload.name == "copy"] or [runner.workloads["copy"]]
        chosen = copies + [workload for workload in chosen if workload.name != "copy"]
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    passed = True
    with open(arguments.out / "table.md", "w") as table:

        def show(text: str) -> None:
            for stream in sys.stdout, table:
                print(text, file=stream, flush=True)

        show(f"device {runner.device}, {runner.threads} CPU threads\n\n{report.head()}")
        for workload in chosen:
            rounds = arguments.rounds or (3 if workload.is_model else 1)
            try:
                for row in runner.measure(workload, rounds, arguments.out):
                    rows.append(row)
                    show(report.table_row(row, rows[0] if rows[0].workload.name == "copy" else None))
            except BenchmarkError as error:
                print(f"error: {workload.name}: {error}", file=sys.stderr)
                passed = False
        for summary in report.summaries(rows):
            show(summary)

    models = [row for row in rows if row.workload.is_model and row.peers]
    if models and find_spec("matplotlib"):
        report.save_chart(models, arguments.title or runner.device, arguments.out / "chart.svg")
    elif models:
        print("There is no chart, as matplotlib is missing", file=sys.stderr)
    print(f"\nThe results are in {arguments.out}")
    return passed


def main() -> int:
    arguments = parse_arguments()
    with_torch = not arguments.alone and not arguments.list and has_torch()
    runner = Runner(arguments.program, arguments.device, with_torch)
    chosen = [workload for text in arguments.filters or [""] for workload in select(text, runner.workloads)]
    if arguments.list:
        for workload in chosen:
            print(f"{workload.group:<10}{workload.name:<20}{report.label(workload)}")
        return 0
    errors = runner.precompile(chosen, arguments.precompile) if arguments.precompile else []
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    passed = arguments.rounds == 0 or measure_all(runner, chosen, arguments)
    return 0 if passed and not errors else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
