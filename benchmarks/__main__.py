"""Run Bottomline beside its peers, and write the tables and the plot."""

import sys
from argparse import ArgumentParser
from itertools import product, starmap
from pathlib import Path

from benchmarks import results
from benchmarks.runs import Run, run_missing
from benchmarks.suites import ALL_TASKS, SUITES, WAYS
from benchmarks.tasks import MAX_TRAINING_ROWS


def main() -> None:
    """Do what the command line asks."""
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the tasks' files")
    parser.add_argument("--suite", choices=SUITES, default="flat", help="the tasks and their ways")
    parser.add_argument("--rows", type=int, default=MAX_TRAINING_ROWS, help="the most to train on")
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--tasks", nargs="+", choices=ALL_TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("data/benchmarks"),
        help="where the results go; a run that has one there is not done again",
    )
    given = parser.parse_args()
    suite = SUITES[given.suite]
    ways, tasks = given.ways or suite.ways, given.tasks or suite.tasks
    try:
        for task in tasks:
            ALL_TASKS[task](given.data)
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing. docs/methods/benchmarks.md lists the tasks' files.")

    runs = list(starmap(Run, product(ways, tasks, given.seeds, [given.rows])))
    run_missing(runs, given.data, given.out)
    if failed := [run for run in runs if not run.file(given.out).exists()]:
        sys.exit(f"{len(failed)} of the runs failed, as shown above. The others are kept.")
    figures, by_row = results.collect(runs, given.out)
    figures.to_csv(given.out / "runs.csv", index=False)
    results.plot(figures).savefig(given.out / "savings.png", dpi=120)
    tables = results.tables(figures, by_row)
    (given.out / "tables.md").write_text(tables, encoding="utf-8")
    print(tables)


main()
