"""Ctrl-C as a request to stop, which the search grants between two folds.

Raised in the middle of a fit, it can leave XGBoost with a half-built matrix, and some of
scikit-learn's estimators take it as a cue to return a half-trained model.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Interrupts:
    """How often Ctrl-C has been pressed."""

    count: int = 0


@contextmanager
def deferring_ctrl_c() -> Iterator[Interrupts]:
    """Count the first Ctrl-C, and raise only later ones. A program's own handler is left alone."""
    interrupts = Interrupts()

    def pressed(*_: Any) -> None:
        interrupts.count += 1
        if interrupts.count > 1:
            raise KeyboardInterrupt
        # Not through sys.stderr, which the progress bar may be in the middle of writing to.
        os.write(2, b"\nFinishing. Press Ctrl-C again to give up the fit that is running.\n")

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield interrupts
        return
    signal.signal(signal.SIGINT, pressed)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
