"""Measure the scoring pipeline's memory on a file, and on one ten times as long."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from bottomline.data.examples import synthetic_transactions

ROWS, TIMES = 500_000, 10


def run(command: str, folder: Path) -> tuple[float, float]:
    """Run one of this environment's programs. Return its seconds and its peak memory in MB."""
    program, *arguments = command.split()
    started = time.perf_counter()
    child = subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    """Make a project for synthetic transactions, and score two files with it."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        synthetic_transactions().to_csv(folder / "train.csv", index=False)
        run("bottomline init . --data train.csv --target fraud", folder)
        run("kedro run --params search.n_iter=1,objective.false_negative=-amount", folder)
        # A child starts with its parent's peak, so the rows are made a few at a time.
        with (folder / "new.csv").open("w", encoding="utf-8") as file:
            for part in range(TIMES * 10):
                synthetic_transactions(ROWS // 10, part + 1).to_csv(
                    file, index=False, header=not part
                )
                if part + 1 in (10, TIMES * 10):
                    file.flush()
                    options = "scoring.path=new.csv,objective.false_negative=-amount"
                    seconds, peak = run(f"kedro run --pipelines scoring --params {options}", folder)
                    rows = (part + 1) * ROWS // 10
                    print(f"{rows:,} rows: {seconds:.0f} s, {peak:.0f} MB at the peak")


if __name__ == "__main__":
    main()
