"""Time one row of the benchmark grid."""

import os
import pickle
import tempfile
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import maxent

CALLS = "fit", "predict", "predict_proba", "predict_log_proba", "One input", "summary", "explain"
HEADER = (
    "Input",
    "Peer",
    *(call if " " in call else f"`{call}`" for call in (*CALLS, "save", "load")),
)
_ROUND_SECONDS, _MAX_REPEAT_SECONDS = 0.08, 3.0  # A slower call runs only once.


class RecordedTime(NamedTuple):
    """A peer's time from a separate measurement. If `stopped`, it is a lower bound."""

    seconds: float
    stopped: bool = False


def time_calls(*calls):
    """Return each call's minimum time over two interleaved rounds, so host load affects all alike.

    A round has many runs, because BLAS threads busy-wait for some time after the previous call.
    """
    min_seconds = [np.inf] * len(calls)
    for _, (i, call) in product(range(2), enumerate(calls)):
        deadline = time.perf_counter() + _ROUND_SECONDS
        while (started := time.perf_counter()) < deadline and not _MAX_REPEAT_SECONDS < min_seconds[
            i
        ] < np.inf:
            call()
            min_seconds[i] = min(min_seconds[i], time.perf_counter() - started)
    return min_seconds


def _format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{float(f'{seconds * 1e3:.2g}'):g} ms"


def measure_cell(maxent_call, peer_call=None):
    """Format maxent's time and its speedup over the peer. A speedup below 1 is in bold."""
    if maxent_call is None:
        return ""
    with warnings.catch_warnings(action="ignore"):
        maxent_seconds, *peer_seconds = time_calls(maxent_call, *[peer_call] * callable(peer_call))
    if peer_call is None:
        return _format_duration(maxent_seconds)
    ratio = (peer_seconds[0] if peer_seconds else peer_call.seconds) / maxent_seconds
    text = f"{ratio:.{int(ratio < 10)}f}x"
    text = f"over {text}" if not peer_seconds and peer_call.stopped else text
    return (
        f"{_format_duration(maxent_seconds)}, {text}"
        if ratio >= 1
        else f"{_format_duration(maxent_seconds)}, **{text}**"
    )


def measure_row(name, peer, model, calls, file_calls=None, **functions):
    """Time `calls`, which maps names in `CALLS` to maxent's call and the peer's.

    `file_calls` holds the peer's ``save`` and ``load``.
    """
    cells = [measure_cell(*calls.get(call, [None])) for call in CALLS]
    with tempfile.TemporaryDirectory() as directory:
        maxent_path, peer_path = Path(directory) / "maxent_model", Path(directory) / "peer_model"
        save, load = (
            file_call and partial(file_call, peer_path) for file_call in file_calls or (None, None)
        )
        cells.append(measure_cell(partial(model.save, maxent_path), save))
        cells.append(measure_cell(partial(maxent.load, maxent_path, **functions), load))
    return name, peer, *cells


def create_pickle_calls(model):
    """Return a peer's ``save`` and ``load``. Like maxent's, this ``save`` calls fsync."""

    def save_model(path):
        with open(path, "wb") as file:
            pickle.dump(model, file)
            file.flush()
            os.fsync(file.fileno())

    return save_model, lambda path: pickle.loads(path.read_bytes())


def create_prediction_calls(maxent_model, peer_model, X, single_input, names=CALLS[1:4]):
    """Return the calls that two scikit-learn classifiers share."""
    calls = {
        name: [partial(getattr(model, name), X) for model in (maxent_model, peer_model)]
        for name in names
    }
    return calls | {
        "One input": [
            partial(model.predict_proba, single_input) for model in (maxent_model, peer_model)
        ]
    }
