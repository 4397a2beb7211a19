"""Runs Python commands, each in a fork of a process that has the libraries imported.

Importing them takes longer than most commands do. `preloaded.py serve <descriptor>` is that
process. `preloaded.py <socket> <arguments>` stands in for `python <arguments>`: the fork gets its
folder, its environment and its standard streams, and it ends as the fork does.

Kedro's framework is not imported here, as it reads the logging configuration from the folder in
which it is imported.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

LIBRARIES = ["bottomline.api", "bottomline.pipelines.policies", "catboost", "lightgbm", "xgboost"]
LIBRARIES += ["mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store"]
LIBRARIES += ["dynaconf", "omegaconf", "pathspec", "pluggy", "pyarrow.dataset", "pyarrow.parquet"]


def ask(address, *arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\n"], [0, 1, 2])
        request = {"arguments": arguments, "folder": str(Path.cwd()), "environment": {**os.environ}}
        server.sendall(json.dumps(request).encode() + b"\n")
        status = int(server.recv(16))
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def fork_for_each_request(listener):
    """Return a request, but only in the process that is to run it. End when the input does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork():
                continue
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if child := os.fork():
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                client.sendall(str(status).encode())
                os._exit(0)
            for number, stream in enumerate(socket.recv_fds(client, 1, 3)[1]):
                os.dup2(stream, number)
                os.close(stream)
            with client.makefile() as lines:
                return json.loads(lines.readline())
    sys.exit()


def run(arguments, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    match arguments:
        case ["-m", module, *rest]:
            sys.argv, sys.path[0] = ["-m", *rest], folder
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", program, *rest]:
            sys.argv, sys.path[0] = ["-c", *rest], folder
            exec(program, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv, sys.path[0] = arguments, str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")


def end(status):
    """Exit as Python does, but without taking the libraries apart, which takes most of a second."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def serve(descriptor):
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    # Kedro's settings inspect the stack, which first looks up the file of every module.
    importlib.import_module("inspect").getmodule(None, "no file")
    gc.freeze()  # Each fork's collector would otherwise go through all their objects.
    gc.enable()
    with socket.socket(fileno=int(descriptor)) as listener:
        request = fork_for_each_request(listener)
    try:
        run(**request)
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            raise
        end(ending.code or 0)
    end(0)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        ask(*sys.argv[1:])
