"""Running the service on Uvicorn, and adding its decisions to the log as it goes."""

import gc
import ipaddress
import logging
import os
import re
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context, parent_process
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from bottomline.errors import InputError
from bottomline.service.app import METRICS_FOLDER, Service
from bottomline.service.worker import Worker, without_values

TOKEN, MIN_TOKEN_LENGTH = "BOTTOMLINE_TOKEN", 16
# Each addition to the log is a run of its own, and monitoring is quicker with few of those.
SECONDS_BETWEEN_RUNS = 6 * 3600
SHADOW_FAILED = re.compile(r"Policy \S+ did not run in shadow\.")


def checked_token(host: str, token: Any) -> str | None:
    """Return the token, if there is one. Stop unless there is, or only this machine can connect."""
    if token in (None, ""):
        is_loopback = host == "localhost"
        with suppress(ValueError):
            is_loopback = ipaddress.ip_address(host).is_loopback
        if is_loopback:
            return None
        raise InputError(
            f"Other machines could reach {host!r}, so the service needs a token. Set {TOKEN}, or "
            "put `serve: {token: ...}` in conf/local/credentials.yml."
        )
    if not isinstance(token, str) or len(token := token.strip()) < MIN_TOKEN_LENGTH:
        raise InputError(
            f"The token is too easy to guess. Give text of {MIN_TOKEN_LENGTH} characters or more."
        )
    return token


def run(
    factory: str, log_requests: Callable[[], Any], address: tuple[str, int], workers: int
) -> None:
    """Serve until the process is told to stop.

    ``factory`` names the function that makes each worker's app. ``log_requests`` must pickle.
    """
    _check_free(host := address[0], port := address[1])
    # An access log would show what a caller has put in an address.
    settings: dict[str, Any] = {"access_log": False, "server_header": False, "ws": "none"}
    settings |= {"proxy_headers": False, "lifespan": "on", "timeout_graceful_shutdown": 10}
    settings |= {"timeout_worker_healthcheck": 60}
    # Uvicorn raises a signal again once it has stopped, which must not end the process yet.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _logging_regularly(log_requests), TemporaryDirectory() as folder:
        if workers > 1:
            os.environ[METRICS_FOLDER] = folder
        uvicorn.run(factory, factory=True, host=host, port=port, workers=workers, **settings)


@contextmanager
def without_row_values() -> Iterator[None]:
    """Show what goes wrong while requests are added to the log, but no message about a row."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        except Exception as error:
            raise SystemExit(
                f"The decisions are stored, but not in the log yet. {without_values(error)} "
                "Monitoring tries again, and names the cause."
            ) from None
    for found in filter(None, (SHADOW_FAILED.match(str(one.message)) for one in caught)):
        logging.getLogger(__name__).warning("%s Score a file with it to see why.", found[0])


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise InputError(
            f"The service cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. "
            "Give another `--host` or `--port`."
        ) from error


def app_of(worker: Worker, token: str | None) -> Any:
    """Return the app of this process, and keep any row's values out of its logs."""
    app = Service(worker, token).app()
    warnings.simplefilter("ignore")  # From here on, they could quote a row.
    logging.getLogger("kedro").setLevel(logging.CRITICAL)  # So could an error in a feature node.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()  # Or else each full collection would stop requests to visit every imported object.
    return app


def _end_with_parent() -> None:
    """Stop a worker whose parent was killed, as it would keep the port."""
    if parent := parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def _logging_regularly(log_requests: Callable[[], Any]) -> Iterator[None]:
    """Do so in another process, which does not hold requests up, and last in this one."""
    has_stopped = threading.Event()

    def repeat() -> None:
        while not has_stopped.wait(SECONDS_BETWEEN_RUNS):
            (process := get_context("spawn").Process(target=log_requests)).start()
            process.join()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        has_stopped.set()
    log_requests()
