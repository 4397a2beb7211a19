"""Measure `bottomline serve` under load, beside an empty endpoint and `mlflow models serve`.

Each server has one process on one core, and `wrk` sends single rows from another core, on loopback.
The payments are synthetic, and the data folder is not read.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import pandas as pd
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.measures import run_measures
from bottomline.data.examples import synthetic_payments

ROWS, DAYS, TRAINING_DAYS, SECONDS, CONNECTIONS = 500_000, 90, 50, 10, (1, 64)
TOOLS = Path(sys.executable).parent
PARAMETERS = """
data: {path: payments.parquet, target: fraud, id: payment, time: paid_at, %s}
objective: {type: cost_benefit, true_positive: -2, false_positive: -2, false_negative: -amount}
split: {gap: 7D}
search: {timeout: 30}
"""
# Sends a file's lines in their order, and never the same one twice unless they run out.
SCRIPT = """
local sent, at = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    sent[#sent + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() at = at % #sent + 1; return sent[at] end
function done(summary, latency)
  local errors = summary.errors
  print("figures", summary.requests, summary.duration, latency:percentile(50),
    latency:percentile(99), errors.status + errors.timeout + errors.read + errors.connect)
end
"""


async def _nothing(_: Any) -> Response:
    return Response(b"{}", media_type="application/json")


EMPTY = Starlette(routes=[Route("/{path}", _nothing, methods=["GET", "POST"])])


@contextmanager
def _server(folder: Path, *command: Any) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command, f"--port={port}"]
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    with subprocess.Popen(pinned, cwd=folder, start_new_session=True, **quiet) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.05)
            print(f"{Path(command[0]).name} started in {time.perf_counter() - started:.1f} s")
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _load(address: str, bodies: list[str], folder: Path) -> dict[tuple[int, str], float]:
    """Send the bodies from one connection, and the rest of them from many."""
    figures, core = {}, str(max(os.sched_getaffinity(0)))
    (script := folder / "load.lua").write_text(SCRIPT)
    for count in CONNECTIONS:
        (file := folder / "bodies.txt").write_text("\n".join(bodies))
        options = ["-t1", f"-c{count}", f"-d{SECONDS}s", "--timeout=9s", f"-s{script}"]
        command = ["taskset", "-c", core, "wrk", *options, address, "--", str(file)]
        printed = subprocess.check_output(command, text=True)
        sent, duration, median, slow, errors = map(float, re.split("figures", printed)[1].split())
        if errors or (sent > len(bodies) and "decide" in address):
            raise RuntimeError(
                f"Of {sent:.0f} requests, {errors:.0f} failed, or some were repeats."
            )
        bodies = bodies[int(sent) :] if "decide" in address else bodies
        figures[count, "requests a second"] = 1e6 * sent / duration
        figures[count, "median (ms)"], figures[count, "99% (ms)"] = median / 1000, slow / 1000
    return figures


def _project(folder: Path, table: pd.DataFrame, entities: str) -> Path:
    subprocess.run([TOOLS / "bottomline", "init", folder], check=True, capture_output=True)
    (folder / "conf/base/parameters.yml").write_text(PARAMETERS % entities, encoding="utf-8")
    table.to_parquet(folder / "payments.parquet")
    for command in (["kedro", "run"], ["bottomline", "promote", "--force"]):
        subprocess.run(
            [TOOLS / command[0], *command[1:]], cwd=folder, check=True, capture_output=True
        )
    return folder


def load(_: Path) -> None:
    """Send each server the payments that follow its training rows."""
    import mlflow

    table = synthetic_payments(ROWS, days=DAYS)
    is_past = table["paid_at"] < table["paid_at"].min() + pd.Timedelta(days=TRAINING_DAYS)
    new = table[~is_past].drop(columns="fraud")
    bodies = new.to_json(orient="records", lines=True, date_format="iso").splitlines()
    runs = {}
    with TemporaryDirectory() as scratch:
        cards = _project(Path(scratch, "cards"), table[is_past], "entities: [card, terminal]")
        plain = _project(Path(scratch, "plain"), table[is_past], "ignore: [card, terminal]")
        empty = [
            TOOLS / "uvicorn",
            "benchmarks.serving:EMPTY",
            "--no-access-log",
            "--no-proxy-headers",
        ]
        with _server(Path(__file__).parents[1], *empty, "--no-server-header") as address:
            runs["an empty endpoint"] = _load(f"{address}/nothing", bodies, plain)
        for name, project in {"with a history": cards, "without": plain}.items():
            with _server(project, TOOLS / "bottomline", "serve") as address:
                runs[name] = _load(f"{address}/decide", bodies, project)
        (policy,) = plain.glob("data/*/base/released")
        mlflow.pyfunc.save_model(
            plain / "model", "bottomline.deploy.serving", policy, pip_requirements=[]
        )
        os.environ["PATH"] = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
        serve = ["models", "serve", "-m", "model", "--env-manager=local", "--host=127.0.0.1"]
        with _server(plain, TOOLS / "mlflow", *serve) as address:
            records = [
                json.dumps({"dataframe_records": [json.loads(one)]}) for one in bodies[:9999]
            ]
            runs["MLflow, without"] = _load(f"{address}/invocations", records, plain)
    print(pd.DataFrame(runs).rename_axis(["connections", ""]).round(2).to_string())


if __name__ == "__main__":
    run_measures(__doc__, load)
