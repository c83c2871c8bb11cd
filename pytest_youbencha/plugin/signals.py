"""CI stops a job with SIGTERM, which would end Python with no results written."""

import signal
import threading
from functools import partial

import pytest


def stop_like_ctrl_c(config: pytest.Config) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
            config.add_cleanup(partial(signal.signal, number, signal.SIG_DFL))  # type: ignore[arg-type]


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(signal.Signals(number).name)
