"""The service's HTTP interface, on Starlette."""

import asyncio
import hmac
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import orjson
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bottomline.errors import InputError
from bottomline.service.openapi import MAX_ROWS, description
from bottomline.service.tables import Row
from bottomline.service.worker import Worker, without_values

MAX_BYTES = 2**20
# Requests are gathered for so many turns of the event loop. An idle turn takes microseconds.
TURNS = 4
SECONDS_BETWEEN_CHECKS = 1.0
# The folder in which several processes keep their metrics, as Prometheus's client reads it.
METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
NESTED = frozenset([dict, list])

logger = logging.getLogger(__name__)
Handler = Callable[[Request], Awaitable[Response]]


class Queue:
    """Hands all the requests that are waiting to one call, so that they share its cost."""

    def __init__(self, call: Callable[[Sequence[Sequence[Row]]], Sequence[Any]]) -> None:
        self._call, self._waiting = call, list[tuple[list[Row], asyncio.Future[Any]]]()

    def result_of(self, rows: list[Row]) -> Awaitable[Any]:
        """Return a request's result, or raise its error."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, TURNS)
        self._waiting.append((rows, future := loop.create_future()))
        return future

    def _gather(self, turns: int) -> None:
        """Let the loop read what has arrived meanwhile, as a larger batch costs less for each."""
        if turns:
            asyncio.get_running_loop().call_soon(self._gather, turns - 1)
        else:
            self._run()

    def _run(self) -> None:
        count = size = 0
        while count < len(self._waiting) and size < MAX_ROWS:
            size, count = size + len(self._waiting[count][0]), count + 1
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._run)
        try:
            results = self._call([rows for rows, _ in taken])
        except Exception as error:
            results = [error] * count
        for (_, future), result in zip(taken, results, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(result, Exception) else future.set_result)(
                    result
                )


class Service:
    """The endpoints. If there is a ``token``, each but `/health` asks for it."""

    def __init__(self, worker: Worker, token: str | None = None) -> None:
        self._worker, self._token = worker, token and token.encode()
        self._decisions, self._outcomes = Queue(self._decided), Queue(worker.add_outcomes)
        own: dict[str, Any] = {"namespace": "bottomline", "registry": CollectorRegistry()}
        self._registry = own["registry"]
        requests = Counter("requests", "Requests that were answered.", ["path", "status"], **own)
        self._requests = cache(requests.labels)
        self._seconds = Histogram(
            "request_seconds", "Time to answer.", ["path"], buckets=BUCKETS, **own
        )
        self._counts = cache(
            Counter("decisions", "New decisions.", ["policy", "decision"], **own).labels
        )
        self._posted = Counter("outcomes", "Outcomes that were posted.", **own)

    def app(self) -> Starlette:
        """Return the ASGI application."""
        routes = [
            self._route("POST", "/decide", self._decide),
            self._route("POST", "/outcomes", self._add_outcomes),
            self._route("POST", "/tables/{name}", self._add_related),
            Route("/health", self._health),
            self._route("GET", "/metrics", self._metrics),
            self._route("GET", "/openapi.json", self._openapi),
        ]
        return Starlette(routes=routes, lifespan=self._following)

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        seconds = self._seconds.labels(path)

        async def endpoint(request: Request) -> Response:
            started = time.perf_counter()
            try:
                self._check_access(request)
                response = await handler(request)
            except Exception as error:
                response = _refusal(error)
            self._requests(path, response.status_code).inc()
            seconds.observe(time.perf_counter() - started)
            return response

        return Route(path, endpoint, methods=[method])

    def _check_access(self, request: Request) -> None:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
            if not is_right or scheme.lower() != "bearer":
                advice = (
                    "The token is wrong or missing. Send it as `Authorization: Bearer <token>`."
                )
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        elif "origin" in request.headers:  # Any page that the user opens can reach loopback.
            raise HTTPException(403, "Requests from a browser need a token. Set BOTTOMLINE_TOKEN.")

    async def _decide(self, request: Request) -> Response:
        rows, is_list = await _rows_of(request)
        answers = await self._decisions.result_of(rows)
        return _json(b"[%b]" % b",".join(answers) if is_list else answers[0])

    def _decided(self, requests: Sequence[Sequence[Row]]) -> Sequence[Any]:
        results = self._worker.decide(requests)
        while self._worker.decided:
            labels, count = self._worker.decided.popitem()
            self._counts(*labels).inc(count)
        return results

    async def _add_outcomes(self, request: Request) -> Response:
        count = await self._outcomes.result_of((await _rows_of(request))[0])
        self._posted.inc(count)
        return _json(orjson.dumps({"stored": count}))

    async def _add_related(self, request: Request) -> Response:
        rows, _ = await _rows_of(request)
        self._worker.add_related(request.path_params["name"], rows)
        return _json(orjson.dumps({"stored": len(rows)}))

    async def _health(self, _: Request) -> Response:
        status = "ok" if self._worker.problem is None else "the live policy cannot be loaded"
        return _json(orjson.dumps({"status": status, "policy": self._worker.live.name}))

    async def _metrics(self, _: Request) -> Response:
        registry = self._registry
        if METRICS_FOLDER in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def _openapi(self, _: Request) -> Response:
        return _json(orjson.dumps(description(self._worker, has_token=bool(self._token))))

    @asynccontextmanager
    async def _following(self, _: Starlette) -> AsyncIterator[None]:
        async def follow() -> None:
            while True:
                await asyncio.sleep(SECONDS_BETWEEN_CHECKS)
                await asyncio.to_thread(self._worker.follow)

        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
            self._worker.close()


async def _rows_of(request: Request) -> tuple[list[Row], bool]:
    """Return a body's rows, and whether they came as a list."""
    parts, size = [], int(request.headers.get("content-length", 0))
    if size <= MAX_BYTES:
        size = 0
        async for part in request.stream():
            parts.append(part)
            if (size := size + len(part)) > MAX_BYTES:
                break
    if size > MAX_BYTES:
        raise HTTPException(413, f"The body has over {MAX_BYTES:,} bytes. Send fewer rows at once.")
    try:
        body = orjson.loads(b"".join(parts))
    except orjson.JSONDecodeError as error:
        advice = "Send flat objects in UTF-8, with null for a missing value."
        raise HTTPException(400, f"The body cannot be read as JSON: {error}. {advice}") from None
    rows = body if (is_list := type(body) is list) else [body]
    if len(rows) > MAX_ROWS:
        raise HTTPException(413, f"The body has over {MAX_ROWS:,} rows. Send fewer at once.")
    for row in rows:
        if type(row) is not dict:
            raise HTTPException(
                400, "Send a row as an object of each column's value, or a list of rows."
            )
        if not NESTED.isdisjoint(map(type, row.values())):
            name = next(name for name, value in row.items() if type(value) in NESTED)
            raise HTTPException(
                400, f"Column {name[:100]!r} holds a list or an object. Give one value."
            )
    return rows, is_list


def _refusal(error: Exception) -> Response:
    """Tell the caller what is wrong. Only they get a message that may quote their row."""
    status, headers = 422, None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InputError | ClientDisconnect):
        message = str(error).replace("`max_pause`", "`scoring.max_pause`")
    else:
        logger.error("A request failed. %s", without_values(error))
        status, message = 500, "The request failed, and nothing was stored. See the service's logs."
        if isinstance(error, sqlite3.Error):
            status, message = 503, f"The store cannot be written: {error}. Send the request again."
    return _json(orjson.dumps({"error": message}), status, headers)


def _json(body: bytes, status: int = 200, headers: Any = None) -> Response:
    return Response(body, status, headers, "application/json")
