"""The argument parser. This module must not import NumPy, so that --help starts quickly."""

import math
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    RawDescriptionHelpFormatter,
    _ArgumentGroup,
)
from typing import NoReturn

import maxent

FORMATS = "table", "svmlight", "conll", "conllu", "tableaux"
_USAGE_EXAMPLE = """\
example:
  maxent train loans.csv --target repaid -o loans.maxent
  maxent evaluate loans.maxent test.csv
  maxent predict loans.maxent new.csv -o predictions.csv

"maxent COMMAND --help" describes each command."""
_TRAIN_DESCRIPTION = """\
Fit a model to DATA and save it. The model is a logistic regression for a table or an svmlight
file, a choice model for a table with --group, a grammar for tableaux, and a CRF for CoNLL
sentences. COLUMN is a case-insensitive name or a zero-based index. Flags marked (+) are
repeatable."""
_PREDICT_DESCRIPTION = """\
Predict labels for DATA, which may be labeled or unlabeled. For a table or an svmlight file, the
output is CSV with the columns prediction and p(LABEL). For choice data, it is CSV with the columns
prediction and probability. Sentences are written in their input format, with predicted labels."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f'maxent: error: {message}. See "{self.prog} --help".\n')


def _parse_penalty(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a finite nonnegative number, but got {text!r}")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="maxent",
        description="Train, evaluate and apply maximum-entropy (log-linear) models.",
        epilog=_USAGE_EXAMPLE,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"maxent {maxent.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, description: str, *operands: str) -> ArgumentParser:
        subparser = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if "MODEL" in operands:
            subparser.add_argument("model", metavar="MODEL", help="a model file saved by train")
        if "DATA" in operands:
            subparser.add_argument(
                "data", metavar="DATA", help="a data file, optionally gzipped; - is standard input"
            )
            _add_input_arguments(
                subparser.add_argument_group("input options (detected by default)")
            )
        return subparser

    _add_training_arguments(
        add_command("train", "fit a model to a data file", _TRAIN_DESCRIPTION, "DATA")
    )
    predict = add_command("predict", "label new data", _PREDICT_DESCRIPTION, "MODEL", "DATA")
    predict.add_argument(
        "-o", "--output", metavar="FILE", help="the output file (default: standard output)"
    )
    evaluate = add_command(
        "evaluate",
        "score a model on labeled data",
        "Print the accuracy, the log-likelihood, and the F1 score of any spans.",
        "MODEL",
        "DATA",
    )
    inspect = add_command(
        "inspect",
        "describe a model",
        "Print a model's settings, its convergence report and its strongest weights.",
        "MODEL",
    )
    inspect.add_argument(
        "--top",
        type=int,
        default=20,
        metavar="N",
        help="the number of weights to show; 0 shows all (default: 20)",
    )
    for subparser in evaluate, inspect:
        subparser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_input_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--format", choices=FORMATS)
    group.add_argument(
        "--encoding", metavar="E", help="the text encoding, such as utf-8, utf-16 or cp1252"
    )
    group.add_argument(
        "--header", action=BooleanOptionalAction, help="whether a table's first row is a header"
    )
    group.add_argument("--sep", metavar="C", help="the column separator: a character, tab or space")
    group.add_argument("--decimal", choices=".,", metavar="C", help="the decimal mark: . or ,")


def _add_training_arguments(train: ArgumentParser) -> None:
    train.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the model file to write"
    )
    fit = train.add_argument_group("fitting")
    fit.add_argument(
        "--l1",
        type=_parse_penalty,
        default=0.0,
        metavar="X",
        help="the L1 penalty, which sets small weights to zero (default: 0)",
    )
    fit.add_argument(
        "--l2",
        type=lambda text: text if text == "auto" else _parse_penalty(text),
        metavar="X|auto",
        help="the L2 penalty; auto selects it by cross-validation (default: 1; 1e-4 for "
        "tableaux; 0 for choice data, and with --summary)",
    )
    fit.add_argument(
        "--summary", action="store_true", help="print the weights with their standard errors"
    )
    tables = train.add_argument_group("tables")
    tables.add_argument(
        "--target", metavar="COLUMN", help="the label column (default: the last column)"
    )
    for flag, help_text in (
        ("--text", "a free-text column, with one feature per word"),
        ("--categorical", "a column of numeric category codes"),
        ("--ignore", "a column to exclude"),
    ):
        tables.add_argument(
            flag, action="append", default=[], metavar="COLUMN", help=f"{help_text} (+)"
        )
    tables.add_argument("--weight", metavar="COLUMN", help="the column of sample weights")
    tables.add_argument(
        "--weight-type",
        choices=("auto", "frequency", "sampling"),
        help="whether --summary treats --weight as row frequencies or as survey weights "
        "(default: auto, which is sampling unless all weights are integers)",
    )
    tables.add_argument(
        "--firth", action="store_true", help="use Firth's correction instead of penalties"
    )
    tables.add_argument(
        "--missing",
        choices=("auto", "drop", "indicator"),
        help="drop the rows (or entire choice sets) that have missing values, or add indicator "
        "features (default: auto, which drops them if there is no penalty)",
    )
    choices = train.add_argument_group(
        "choice data (one row per candidate, with a target of 0, 1 or a count)"
    )
    choices.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the choice set identifier; several columns form a composite key (+)",
    )
    choices.add_argument(
        "--likelihood",
        choices=("auto", "exact", "multinomial"),
        help="exact if the chosen rows of a set were selected jointly, as matched cases are; "
        "multinomial for counts (default: auto, which rejects an ambiguous target; multinomial "
        "for tableaux)",
    )
    choices.add_argument(
        "--alternative",
        metavar="COLUMN",
        help="the alternative of each row; adds alternative-specific constants",
    )
    choices.add_argument(
        "--reference",
        metavar="ALTERNATIVE",
        help="the reference alternative or class, with which the others are compared",
    )
    sequences = train.add_argument_group("sequences")
    sequences.add_argument(
        "--template",
        metavar="FILE",
        help="a feature template in CRF++ syntax (default: built-in word features)",
    )
