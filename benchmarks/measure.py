"""Time a call in a child process, which can be killed and has a separate peak memory counter."""

import ctypes
import multiprocessing
import os
import re
import signal
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    summary: Any


def measure_call(call, warm_up, summarize, repeats=3, timeout=None):
    """Measure `call`'s minimum time. Return None if its first run exceeds `timeout` seconds."""
    with _fork_process(_measure_in_child, call, warm_up, summarize, repeats) as receiver:
        receiver.recv()
        if not receiver.poll(timeout):
            return None
        receiver.recv()
        return receiver.recv()


def measure_until_signal(call, timeout=None):
    """Measure ``call(signal_done)`` until it signals. Return None after `timeout` seconds."""

    def run_in_child(sender):
        baseline_megabytes, started = _reset_peak_memory(), time.perf_counter()
        call(
            lambda: sender.send(
                Measurement(
                    time.perf_counter() - started, _read_peak_megabytes() - baseline_megabytes, None
                )
            )
        )

    with _fork_process(run_in_child) as receiver:
        return receiver.recv() if receiver.poll(timeout) else None


@contextmanager
def time_limit(seconds):
    """Raise TimeoutError inside the block once `seconds` have elapsed."""

    def raise_timeout(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def format_speedup(ratio, target):
    return f"**{ratio:.1f}x**", f"{target}x" + ("" if ratio >= target else ", missed")


@contextmanager
def _fork_process(function, *arguments):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=function, args=(*arguments, sender))
    process.start()
    os.setpgid(process.pid, 0)  # The process group lets killpg also end a peer's workers.
    sender.close()
    try:
        yield receiver
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def _measure_in_child(call, warm_up, summarize, repeats, sender):
    warnings.simplefilter("ignore")
    warm_up()
    sender.send("warm")
    times = []
    for repeat in range(repeats + 1):
        # The last run measures only memory, after the earlier runs have loaded the kernels.
        result = None
        if repeat == repeats:
            baseline_megabytes = _reset_peak_memory()
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        if not repeat:
            sender.send("ran")
    megabytes = _read_peak_megabytes() - baseline_megabytes
    sender.send(Measurement(min(times[: max(repeats, 1)]), megabytes, summarize(result)))


def _reset_peak_memory():
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _read_peak_megabytes()


def _read_peak_megabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
