"""Run the benchmarks, and write their tables into docs/performance.md."""

import argparse
import platform
import re
import sys
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from pkgutil import resolve_name

from joblib import cpu_count
from threadpoolctl import threadpool_info

PERFORMANCE_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "scikit-learn",
    "dask",
    "dask-ml",
    "glum",
    "liblinear-official",
    "nltk",
    "python-crfsuite",
    "skglm",
    "statsmodels",
    "xlogit",
)


def describe_library(name):
    try:
        return f"{name} {version(name)}"
    except PackageNotFoundError:
        return f"{name} skipped (not installed)"


def describe_machine(directory, is_selected):
    import_module("numpy")  # threadpoolctl detects only loaded libraries.
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    yield "Processor", "BLAS", "Python and libraries"
    yield (
        f"{processor[1] if processor else platform.machine()}, {cpu_count()} cores",
        f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernels",
        ", ".join([platform.python_version(), *map(describe_library, LIBRARIES)]),
    )


# A module is imported when its section runs, so a missing peer skips only its own sections.
SECTIONS = {
    "machine": "__main__:describe_machine",
    "tables": "fits:benchmark_tables",
    "functions": "fits:benchmark_functions",
    "growth": "overheads:benchmark_size_scaling",
    "l1": "penalties:benchmark_l1_fits",
    "lasso-cost": "penalties:compare_lasso_with_ridge",
    "paths": "penalties:benchmark_paths",
    "scaling": "penalties:benchmark_iterative_scaling",
    "choices": "choices:benchmark_conditional_logit",
    "summaries": "choices:benchmark_summaries",
    "published": "published:compare_published_results",
    "commands": "commands:benchmark_training",
    "files": "commands:benchmark_files",
    "crf-training": "chains:benchmark_training",
    "crf-lasso": "chains:benchmark_lasso",
    "crf-memory": "chains:benchmark_memory",
    "crf-tagging": "chains:benchmark_tagging",
    "crf-growth": "chains:benchmark_size_scaling",
    "family": "family:benchmark_against_baselines",
    "graph-growth": "family:benchmark_graph_scaling",
    "grid-inputs": "grid.classifiers:benchmark_inputs",
    "grid-shapes": "grid.classifiers:benchmark_shapes",
    "grid-functions": "grid.classifiers:benchmark_functions",
    "grid-choices": "grid.structured:benchmark_choice_models",
    "grid-sequences": "grid.structured:benchmark_sequence_models",
    "grid-commands": "grid.commands:benchmark_commands",
    "cluster": "cluster:benchmark_fits",
    "rounds": "cluster:benchmark_rounds",
    "spilling": "cluster:benchmark_spilling",
    "limits": "limits:benchmark_kernels",
    "calls": "overheads:benchmark_calls",
    "start-up": "overheads:benchmark_startup",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains the data sets")
    parser.add_argument(
        "--section", choices=SECTIONS, action="append", help="run only this section (repeatable)"
    )
    parser.add_argument("--rows", default="", help="run only rows whose label matches this regex")
    arguments = parser.parse_args()
    for name in arguments.section or SECTIONS:
        try:
            generate_rows = resolve_name(f"benchmarks.{SECTIONS[name]}")
        except ModuleNotFoundError as error:
            print(f"Skipping the section {name}: {error.name} is not installed.", file=sys.stderr)
            continue
        lines = []
        for row in generate_rows(arguments.data, re.compile(arguments.rows).search):
            lines.append(f"| {' | '.join(row)} |")
            print(lines[-1], flush=True)
        before, remainder = PERFORMANCE_PAGE.read_text().split(f"<!-- {name} -->\n")
        old_table, after = remainder.split("<!-- end -->", 1)
        if arguments.rows:
            lines[1:] = _merge_rows(old_table.splitlines()[2:], lines[1:])
        table = "\n".join([lines[0], "|---" * len(row) + "|", *lines[1:]])
        PERFORMANCE_PAGE.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- end -->{after}")


def _merge_rows(old_rows, new_rows):
    """Replace old rows, in order, by new rows with the same first cell, and append the rest."""
    pending_rows = {}
    for line in new_rows:
        pending_rows.setdefault(line.split("|")[1], []).append(line)
    merged_rows = [(pending_rows.get(line.split("|")[1]) or [line]).pop(0) for line in old_rows]
    return merged_rows + [line for lines in pending_rows.values() for line in lines]


if __name__ == "__main__":
    main()
