"""The CLI entry point. Results go to standard output, and diagnostics to standard error."""

import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Timer
from typing import NoReturn

from maxent.cli.arguments import build_parser
from maxent.text import escape_unprintable

_WARNING_FLUSH_TIMEOUT = 8.0  # Seconds.
# The library's messages name Python parameters. Each key must match their text exactly.
_CLI_HINT_REPLACEMENTS = {
    "(l2 > 0)": "(--l2 1)",
    "firth=True": "--firth",
    "Every sample_weight": "Every row's weight",
    "In y, give": "In the target column, give",
    "If y is the chosen alternative, pass y == alternatives.": "Recode the target column.",
    ", as from y == 1 or y == 2": "",
    "give groups every column": "give --group for every column",
    " cell in X": " cell",
    "in categorical=, or in text= for": "in --categorical, or in --text for",
    ", if the model has that parameter": "",
}
_PARAMETER_PATTERN = re.compile(r'\b(likelihood|missing)="(\w+)"')


def run_cli() -> NoReturn:
    """Run `main` and exit the process.

    Garbage collection is made infrequent and interpreter finalization is skipped, because
    scanning and then freeing the imported modules would add about 20% to the run time.
    """
    gc.set_threshold(200_000)
    status = main()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 2 for invalid input, or 130 if interrupted."""
    arguments = build_parser().parse_args(argv)
    try:
        with _defer_warnings():
            report = import_module(f"maxent.cli.{arguments.command}").run_command(arguments)
    except BrokenPipeError:  # The consumer closed the pipe early, which is not an error.
        return 0
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return _report_error(
            f"{error.filename}: {error.strerror}." if error.filename else str(error)
        )
    except MemoryError:
        return _report_error("Out of memory. Use fewer rows, columns or labels.")
    except (ImportError, ValueError) as error:
        return _report_error(str(error))
    for line in report:
        _print_stderr(line)
    return 0


@contextmanager
def _defer_warnings() -> Iterator[None]:
    """Buffer warnings, and print them on success or after `_WARNING_FLUSH_TIMEOUT` seconds."""
    printed_messages: set[str] = set()

    def flush_warnings() -> None:
        for message in [str(record.message) for record in records]:
            if message not in printed_messages:
                printed_messages.add(message)
                _print_stderr(f"maxent: note: {_translate_advice(message)}")

    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", UserWarning)
        timer = Timer(_WARNING_FLUSH_TIMEOUT, flush_warnings)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
    flush_warnings()


def _print_stderr(line: str) -> None:
    print(escape_unprintable(line), file=sys.stderr, flush=True)


def _translate_advice(message: str) -> str:
    """Replace the Python parameters in a library message with the corresponding CLI flags."""
    for python_text, cli_text in _CLI_HINT_REPLACEMENTS.items():
        message = message.replace(python_text, cli_text)
    return re.sub(r"^y\b(?!\[)", "The target", _PARAMETER_PATTERN.sub(r"--\1 \2", message))


def _report_error(message: str) -> int:
    _print_stderr(f"maxent: error: {_translate_advice(message)}")
    return 2
