"""`bottomline serve` as a real process on loopback, beside the project's other commands."""

import http.client
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jsonschema import validate
from prometheus_client.parser import text_string_to_metric_families

from bottomline import InputError
from bottomline.data.examples import synthetic_payments
from bottomline.deploy import served_runs
from bottomline.deploy.request_store import RequestStore
from bottomline.errors import RowError
from bottomline.pipelines.project import open_project
from bottomline.pipelines.scoring.runs import log_served
from bottomline.pipelines.serving import worker_for
from bottomline.service.server import checked_token

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

STORED = Path(__file__).parents[1] / "stored"
TOKEN = "a token for these tests alone"
CARDS = synthetic_payments(12_000, days=90)
DAYS = (CARDS["paid_at"] - pd.Timestamp("2026-01-01")).dt.days


class Client:
    def __init__(self, process, port, output):
        self.process, self.port, self._output = process, port, output

    def send(self, path, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def ok(self, path, body=None, **headers):
        status, answer = self.send(path, body, **headers)
        assert status == 200, (answer, self.printed)
        return answer

    def decide_all(self, rows, threads=8):
        with ThreadPoolExecutor(threads) as pool:
            return [*pool.map(lambda row: self.ok("/decide", row), rows)]

    def wait_for(self, policy=None):
        for _ in range(1200):
            with suppress(OSError):
                if policy in (None, self.ok("/health")["policy"]):
                    return
            assert self.process.poll() is None, self.printed
            time.sleep(0.1)
        raise TimeoutError(self.printed)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.printed

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def printed(self):
        return self._output.read_text()


@contextmanager
def serving(project, *options, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("bottomline"),
        "serve",
        "--env=mine",
        f"--port={port}",
    ]
    with (output := project.folder / "served.txt").open("w") as file:
        streams = {"stdout": file, "stderr": file, "env": os.environ | variables}
        process = subprocess.Popen(
            [*command, *options], cwd=project.folder, start_new_session=True, **streams
        )
    client = Client(process, port, output)
    try:
        client.wait_for()
        yield client
    finally:
        client.kill()


def as_json(table):
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))


def log_of(project):
    with project.session("mine") as session:
        return session.load_context().catalog.load("decision_log")


def logged(project, *starts):
    runs = [run for run in log_of(project).runs() if not run.is_shadow]
    return pd.concat([run.lines(*starts or [""]) for run in runs], ignore_index=True)


def metric(client, name, **labels):
    samples = [
        one
        for each in text_string_to_metric_families(client.ok("/metrics"))
        for one in each.samples
    ]
    return sum(
        one.value for one in samples if one.name == name and labels.items() <= one.labels.items()
    )


@pytest.fixture
def payments_live(project, months):
    project.run_once("months, to serve")
    assert project.command("promote", "--force").exit_code == 0
    return project


@pytest.fixture
def cards(project):
    CARDS[DAYS < 70].to_csv(project.folder / "payments.csv", index=False)
    data = {"path": "payments.csv", "target": "fraud", "id": "payment", "time": "paid_at"}
    project.configure(
        "mine",
        data=data | {"entities": ["card", "terminal"]},
        objective={"type": "cost_benefit", "false_positive": -10, "false_negative": "-amount"},
        split={"gap": "3D"},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]},
    )
    project.run_once("cards and terminals")
    assert project.command("promote", "--force").exit_code == 0
    return project


def test_an_event_that_is_posted_changes_the_next_decision_and_outlasts_a_kill(project):
    rng = np.random.default_rng(0)
    logins = pd.DataFrame({"card": rng.choice(CARDS["card"], 9_000)})
    logins["at"] = CARDS["paid_at"].sample(9_000, random_state=0).to_numpy()
    before = CARDS[CARDS["fraud"] == 1].assign(at=lambda one: one["paid_at"] - pd.Timedelta("9min"))
    pd.concat([logins, before[["card", "at"]]]).to_csv(project.folder / "logins.csv", index=False)
    CARDS.to_csv(project.folder / "payments.csv", index=False)
    related = {"logins": {"path": "logins.csv", "on": "card", "time": "at"}}
    project.configure(
        "mine",
        data={"path": "payments.csv", "target": "fraud", "time": "paid_at", "related": related},
        objective={"type": "cost_benefit", "false_positive": -10, "false_negative": "-amount"},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]},
    )
    project.run("mine")
    row = as_json(CARDS[-1:].drop(columns="fraud"))[0] | {"paid_at": "2026-04-01T12:00:00"}
    with serving(project) as client:
        assert client.ok("/decide", row)["probability"] < 0.05
        login = {"card": row["card"], "at": "2026-04-01T11:51:00"}
        assert client.ok("/tables/logins", login) == {"stored": 1}
        assert client.send("/tables/logins", login | {"at": "noon"})[0] == 422
        assert (after := client.ok("/decide", row))["probability"] > 0.5
    with serving(project) as client:
        assert client.ok("/decide", row) == after


def test_each_answer_is_decide_ones_and_is_monitored_once_after_a_kill(payments_live, months):
    project, table = payments_live, months(2, 400)
    rows, policy = as_json(table.drop(columns="status")), project.live_policy()
    with serving(project, "--workers=2", "--params=scoring.reasons=2") as client:
        answers = client.decide_all(rows[:300] * 2)[:300] + client.ok("/decide", rows[300:])
        retyped = {name.upper(): str(one).replace("T", " ") for name, one in rows[0].items()}
        retyped |= {"attempt": 2, "KEY": int(rows[0]["key"])}
        assert client.ok("/decide", [retyped, rows[0]]) == [answers[0]] * 2
        assert metric(client, "bottomline_decisions_total") == 400
        assert metric(client, "bottomline_requests_total", path="/decide", status="200") == 602
        document = client.ok("/openapi.json")
    expected = policy.decide(pd.DataFrame(rows), reasons=2).assign(policy=policy.metadata.name)
    found = pd.DataFrame(answers).astype(expected.dtypes)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)
    schemas = document["components"]["schemas"]
    assert {*schemas["Row"]["required"]} >= {"key", "risk", "amount"}
    validate(rows[0], schemas["Row"])
    validate(answers[0], schemas["Decision"])
    assert [*answers[0]] == schemas["Decision"]["required"]

    table[["key", "status"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    is_flagged, is_fraud = expected["decision"] == "fraud", table["status"] == "fraud"
    truth = -5 * (is_flagged & ~is_fraud).sum() - table["amount"][~is_flagged & is_fraud].sum()
    ledger = project.table("monitoring_ledger.csv")
    assert (len(ledger), ledger["payoff"].sum()) == (400, pytest.approx(truth))
    served = logged(project).sort_values("id", ignore_index=True).drop(columns="row")
    project.decided(pd.DataFrame(rows))
    pd.testing.assert_frame_equal(served, logged(project)[400:].reset_index(drop=True)[[*served]])


def test_bad_requests_are_refused_alone_and_no_value_is_printed(payments_live, months):
    good, secret = as_json(months(2, 40).drop(columns="status")), "4417 secret"
    row = good[0]
    bad = [
        (row | {"risk": secret}, 422, "'risk'"),
        (row | {"amount": None}, 422, "'amount'"),
        (row | {"amount": True}, 422, "'amount'"),
        (row | {"at": secret}, 422, "'at'"),
        (row | {"key": None}, 422, "'key'"),
        ({name: row[name] for name in row if name != "risk"}, 422, "'risk'"),
        ([good[1] | {"key": "never"}, row | {"amount": secret}], 422, "row 1"),
        (row | {"risk": [secret]}, 400, "'risk'"),
        ([[row]], 400, "an object"),
        (b'{"risk": NaN}', 400, "null"),
        (b"[" * 100_000, 400, "JSON"),
        (b"\xff", 400, "UTF-8"),
        ([{}] * 1001, 413, "rows"),
    ]
    with serving(payments_live) as client, ThreadPoolExecutor(8) as pool:
        mixed = [one for pair in zip(good, bad * 4, strict=False) for one in (pair[0], pair[1][0])]
        results = [*pool.map(lambda body: client.send(f"/decide?{secret[5:]}", body), mixed)]
        assert {status for status, _ in results[::2]} == {200}
        for (status, answer), (_, wanted, words) in zip(results[1::2], bad, strict=False):
            assert (status, words in answer["error"]) == (wanted, True), answer
        assert client.send("/decide", b"{}", **{"Content-Length": "9" * 9})[0] == 413
        assert client.send("/decide", row, Origin="http://localhost")[0] == 403
        assert client.ok("/decide", []) == []
        typed = row | {"key": "typed", "amount": f"{row['amount']:.2f}"}
        assert client.ok("/decide", typed) == results[0][1]
        assert "'status'" in client.send("/outcomes", {"key": "1", "status": secret})[1]["error"]
        assert "'key'" in client.send("/outcomes", {"status": "ok"})[1]["error"]
        client.stop()
        assert "secret" not in client.printed
    assert sorted(logged(payments_live, "id")["id"]) == [*(one["key"] for one in good), "typed"]


def test_the_history_follows_requests_and_outcomes_in_any_worker_and_after_a_kill(cards):
    def day(number):
        return CARDS[number == DAYS]

    def serve_days(client, numbers):
        for number in numbers:
            outcomes = as_json(day(number - 4)[["payment", "fraud"]])
            assert client.ok("/outcomes", outcomes) == {"stored": len(outcomes)}
            client.ok("/outcomes", as_json(day(number - 3)[["payment", "fraud", "paid_at"]]))
            for row in as_json(day(number).drop(columns="fraud")):
                yield client.ok("/decide", row)["probability"]

    with serving(cards, "--workers=2") as client:
        found = [*serve_days(client, range(70, 74))]
    with serving(cards) as client:
        found += serve_days(client, [74])
        cards.run("mine", ["monitoring"])
        assert cards.table("monitoring_ledger.csv")["payoff"].count() > len(day(70)) / 2
        found += serve_days(client, [75])
        client.ok("/outcomes", as_json(day(73)[["payment", "fraud"]]))
        assert client.send("/decide", as_json(day(89).drop(columns="fraud"))[0])[0] == 422
    found += [*cards.decided(day(76).drop(columns="fraud"))["probability"]]
    expected = cards.live_policy().decide(
        CARDS[DAYS.between(70, 76)], history=(CARDS, CARDS["fraud"])
    )
    np.testing.assert_allclose(found, expected["probability"], rtol=1e-12)


def test_it_follows_a_promotion_and_a_rollback_without_dropping_a_request(payments_live, months):
    project, rows = payments_live, as_json(months(2, 20_000).drop(columns="status"))
    first = project.registry().live().name
    project.run("mine", seed=1)
    second, sent = project.registry().version().name, []

    def send_until_answered_by(name):
        for row in rows[len(sent) :]:
            sent.append(client.ok("/decide", row)["policy"])
            if sent[-1] == name:
                return
            time.sleep(0.005)
        raise TimeoutError

    with serving(project) as client, ThreadPoolExecutor(1) as pool:
        for name, command in ((second, ["promote", "2", "--force"]), (first, ["rollback"])):
            sending = pool.submit(send_until_answered_by, name)
            assert project.command(*command).exit_code == 0
            sending.result()
        client.stop()
    by_policy = {run.policy: len(run.lines("id")) for run in log_of(project).runs()}
    assert by_policy == {name: sent.count(name) for name in (first, second)}


@pytest.mark.parametrize("threads", [1, 8])
def test_a_daily_budget_exploring_rules_and_a_shadow_work_as_in_scoring(
    payments_live, months, threads
):
    project, table = payments_live, months(2, 1400)
    data = {
        "path": "payments.csv",
        "target": "status",
        "positive": "fraud",
        "id": "key",
        "time": "at",
    }
    rules = [{"name": "small", "when": "amount < 20", "forbid": ["review"]}]
    payoffs = {"pass": {"ok": 0, "fraud": "-amount"}, "review": {"ok": -5, "fraud": -5}}
    project.configure(
        "mine",
        data=data,
        objective={"type": "payoff_table", "table": payoffs},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"], "rules": rules},
        scoring={"budget": {"review": 8}, "per": ["day"], "explore": 0.2},
    )
    project.run("mine")
    project.run("mine")
    assert project.command("promote", "2", "--force").exit_code == 0
    new = table.drop(columns="status")
    scored = project.decided(new[:10])
    with serving(project, "--workers=2", "--params=scoring.shadow=3") as client:
        answers = pd.DataFrame(client.decide_all(as_json(new[10:260]), threads))
    decided = pd.concat([scored, answers, project.decided(new[260:300])], ignore_index=True)
    reviews = (decided["decision"] == "review").groupby(table["at"][:300].dt.day).sum()
    assert reviews.max() == 8 == reviews.median()
    assert (decided["decision"][table["amount"][:300] < 20] == "pass").all()
    assert answers["explored"].any()
    assert (answers["decided_by"] == "small").any()
    lines = logged(project).set_index("id").loc[table["key"][10:260]]
    for name, own in {"decision": "decision", "explored.propensity.1": "propensity_review"}.items():
        assert lines[name].tolist() == answers[own].tolist()
    table[["key", "status"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    (twin,) = summary["challengers"]  # It is the same policy.
    assert twin["rows"] == 250
    # A random action can free a day's last review, which rows of its own batch come too early for.
    assert twin["changed"] == 0 or threads > 1


def test_a_token_is_read_from_the_credentials_or_the_environment(payments_live, months):
    (payments_live.folder / "conf/mine/credentials.yml").write_text(f"serve: {{token: {TOKEN}}}")
    row = as_json(months(2, 5).drop(columns="status"))[0]
    for right, variables in ((TOKEN, {}), (TOKEN[::-1], {"BOTTOMLINE_TOKEN": TOKEN[::-1]})):
        with serving(payments_live, **variables) as client:
            for path, body in {
                "/decide": row,
                "/outcomes": [],
                "/metrics": None,
                "/openapi.json": None,
            }.items():
                for wrong in (
                    {},
                    {"Authorization": f"Bearer {right[::-1]}"},
                    {"Authorization": "é"},
                ):
                    assert client.send(path, body, **wrong)[0] == 401
                client.ok(path, body, Authorization=f"Bearer {right}")
            assert right not in client.printed


def test_only_loopback_needs_no_token():
    for host in ("127.0.0.1", "127.8.0.1", "::1", "localhost"):
        assert checked_token(host, None) is None
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"):
        with pytest.raises(InputError, match="needs a token"):
            checked_token(host, "")
        assert checked_token(host, f"{TOKEN}\n") == TOKEN
    with pytest.raises(InputError, match="too easy"):
        checked_token("127.0.0.1", "secret")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--host=0.0.0.0", "needs a token"),
        ("--params=scoring.budget=5", "must be for a day"),
        ("--params=scoring.log=false", "logs each decision"),
        ("--params=scoring.explore=0.1,scoring.budget.nothing=3", "no action"),
    ],
)
def test_a_mistake_stops_it_before_it_listens(payments_live, option, words, monkeypatch):
    monkeypatch.delattr("bottomline.service.server.run")
    result = payments_live.command("serve", option)
    assert (result.exit_code, words in result.output) == (1, True), result.output


def test_logging_that_is_cut_off_at_any_step_logs_each_decision_once(
    payments_live, months, monkeypatch
):
    project = payments_live
    with serving(project) as client:
        client.decide_all(as_json(months(2, 30).drop(columns="status")))
        with closing(sqlite3.connect(log_of(project).requests, isolation_level=None)) as other:
            other.execute(
                "CREATE TRIGGER full BEFORE INSERT ON batches BEGIN SELECT RAISE(FAIL, ''); END"
            )
            extra = as_json(months(3, 2).drop(columns="status"))[0]
            assert client.send("/decide", extra)[0] == 503
            other.execute("DROP TRIGGER full")
        client.ok("/decide", extra)
    assign = RequestStore.assign

    def only_assigning(store, numbers, run, *, is_logged):
        assign(store, numbers, run, is_logged=False)
        assert not is_logged

    for owner, name, failing in (
        (served_runs, "shadowing", None),
        (RequestStore, "assign", only_assigning),
    ):
        with monkeypatch.context() as patch, pytest.raises((TypeError, AssertionError)):  # noqa: PT012
            patch.setattr(owner, name, failing)
            project.command("prune")
    assert project.command("prune").exit_code == 0
    assert len(logged(project, "id")) == 31 == logged(project, "id")["id"].nunique()
    assert project.command("prune", "--log-days=0").exit_code == 0
    with log_of(project).open_requests() as store:
        assert not store.cells(0)


@contextmanager
def worker_of(project, params=""):
    """Give a worker in this process, and then log what it has decided."""
    with chdir(project.folder), open_project("mine", params, None, None) as opened:
        with closing(worker := worker_for(opened)):
            yield worker
        log_served(
            opened.parameters, opened.promoter.registry, opened.decision_log, opened.catalog.load
        )


def answers_of(worker, rows):
    results = worker.decide([[row] for row in rows])
    assert not [one for one in results if isinstance(one, Exception)]
    return pd.DataFrame([json.loads(answer) for (answer,) in results])


ORDERS = {"type": "newsvendor", "underage": 3, "overage": 1, "step": 1}
OFFERS = {"type": "payoff_table", "table": {"none": "outcome", "coupon": "outcome - 0.5"}}


@pytest.mark.parametrize(
    "sections",
    [
        {"objective": ORDERS, "scoring": {"budget": 10_000, "per": ["day", "shop"]}},
        {"objective": OFFERS, "data": {"treatment": "offer"}, "scoring": {"explore": 0.3}},
        {"objective": ORDERS, "data": {"filter": "heat > 0.2", "weight": "size", "group": "shop"}},
        {"objective": ORDERS, "data": {"id": None, "time": "at", "entities": ["shop"]}},
    ],
    ids=["orders", "experiment", "filter", "no ids"],
)
def test_any_kind_of_policy_answers_and_logs_what_scoring_does(project, sections):
    rng, size = np.random.default_rng(0), 1260
    table = pd.DataFrame(
        {
            "key": 2**60 + np.arange(size),
            "at": pd.date_range("2025", periods=size, freq="h"),
            "shop": rng.integers(40, size=size),
            "heat": rng.random(size).round(3),
            "size": rng.integers(1, 3, size),
            "note": rng.choice(["sunny", "wet", None], size),
            "offer": rng.choice(["none", "coupon"], size),
        }
    )
    table["sold"] = rng.poisson(3 + 20 * table["heat"] + 2 * (table["offer"] == "coupon"))
    table[:1200].to_csv(project.folder / "payments.csv", index=False)
    data = {"path": "payments.csv", "target": "sold", "positive": None, "id": "key"}
    search = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
    project.configure(
        "mine", **sections | {"data": data | sections.get("data", {}), "search": search}
    )
    project.run("mine")
    assert project.command("promote", "--force").exit_code == 0
    new = table[1200:].drop(columns="sold").reset_index(drop=True)
    scored, lines = project.decided(new), logged(project)
    for run in log_of(project).runs():
        run.remove()
    rows = as_json(new)
    rows[5]["heat"] = str(rows[5]["heat"])
    with worker_of(project) as worker:
        parts = [answers_of(worker, rows[at : at + 20]) for at in (0, 20, 40)]
        answers = pd.concat(parts, ignore_index=True)
        assert worker.live.answer_keys() == [*answers]
    pd.testing.assert_frame_equal(answers.infer_objects(), scored[[*answers]], check_dtype=False)
    served = logged(project).drop(columns="row")
    pd.testing.assert_frame_equal(served, lines.drop(columns="row"), check_like=True)


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**63,
    2**64 - 1,
    1e30,
    0.5,
    "",
    "7",
    "1,5",
    "x",
    "2025-02-03",
    "=1",
]


def test_any_row_that_is_answered_can_be_logged_beside_the_others(payments_live, months):
    rows = as_json(months(2, 80).drop(columns="status"))
    odd = [(name, value) for name in rows[0] for value in ODD_VALUES]
    requests = [[row | {name: value}] for row, (name, value) in zip(rows, odd, strict=False)]
    with worker_of(payments_live, "scoring.log_rows=true") as worker:
        results = worker.decide(requests)
    assert {*map(type, results)} == {list, InputError, RowError}
    assert len(logged(payments_live, "id")) == sum(type(one) is list for one in results)


def test_requests_and_outcomes_that_were_stored_in_format_1_are_monitored(project):
    for folder in ("project_1", "requests_1"):
        shutil.copytree(STORED / folder, project.folder, dirs_exist_ok=True)
    answered = pd.read_csv(project.folder / "answered.csv")
    project.run(None, ["monitoring"], data={"id": "key"})
    is_flagged, is_fraud = answered["decision"] == "fraud", answered["status"] == "fraud"
    truth = -5 * (is_flagged & ~is_fraud) - answered["amount"] * (~is_flagged & is_fraud)
    assert truth.sum() < 0
    ledger = project.table("monitoring_ledger.csv", "base")
    assert ledger["payoff"].tolist() == pytest.approx(truth.tolist())


def test_a_later_outcome_corrects_an_earlier_one_in_any_form(payments_live, months):
    first, second, third = rows = as_json(months(2, 3).drop(columns="status"))
    rows.append(again := third | {"at": "2025-02-28T12:00:00"})
    posts = [
        {"key": first["key"], "status": "ok", "decision": "fraud"},
        {"key": int(first["key"]), "status": "fraud", "at": first["at"]},
        second | {"status": "ok"},
        {"key": second["key"], "status": "pending"},
        {"key": second["key"], "status": "fraud"},
        third | {"status": "ok"},
        again | {"status": "fraud"},
    ]
    with worker_of(payments_live) as worker:
        answers_of(worker, rows)
        assert worker.add_outcomes([[one] for one in posts]) == [1] * len(posts)
        (error,) = worker.add_outcomes([[posts[0] | {"decision": "blocked"}]])
        assert "no action" in str(error)
    payments_live.run("mine", ["monitoring"])
    ledger = payments_live.table("monitoring_ledger.csv")
    assert ledger["outcome"].tolist() == ["fraud", "fraud", "ok", "fraud"]
    assert ledger["payoff"][0] == 0
