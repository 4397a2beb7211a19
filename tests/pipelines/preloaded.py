"""Runs `python -c` and `python -m` commands, each in a fork that has the libraries imported.

Importing them takes longer than most commands do. Each line of the input is a request, and each
line of the output is that command's exit status. Kedro's framework is not imported here, as it
reads the logging configuration from the folder in which it is imported.
"""

import gc
import importlib
import json
import os
import runpy
import sys

LIBRARIES = ["bottomline.pipelines.policies", "catboost", "lightgbm", "xgboost"]
LIBRARIES += ["mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store"]


def fork_for_each_request():
    """Return a request, but only in the process that is to run it."""
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def run(arguments, folder, environment, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY), 1)
    os.dup2(1, 2)
    option, program, *rest = arguments
    sys.argv, sys.path[0] = [option, *rest], folder
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()  # Each fork would otherwise go through all their objects as it exits.
    run(**fork_for_each_request())
