"""File format detection, and the description of the training file that a model stores."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

from maxent.cli.arguments import FORMATS
from maxent.errors import ModelFileError, warn
from maxent.io.source import TextSource
from maxent.io.tables import CATEGORICAL, NUMERIC, TEXT

_FORMAT_BY_EXTENSION = {
    ".csv": "table",
    ".tsv": "table",
    ".tab": "table",
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".conll": "conll",
    ".iob": "conll",
    ".bio": "conll",
    ".conllu": "conllu",
}
_TABLEAUX_PATTERN = re.compile(
    r'(?im)\A\s*"?input"? *[,;\t] *"?(output|candidate)"? *[,;\t] *"?freq'
    r"|\A\n*(\t\t\t\S.*\n){2}[^\t\n]"
)
_LINE_PATTERNS = {
    "svmlight": re.compile(r"\s*(\S+\s+)?(qid:\d+\s+)?\d+:\S+(\s|$)|\s*[-+]?[\d.]+\s*$"),
    "conllu": re.compile(r"\d+([-.]\d+)?(\t[^\t]+){9}\s*$"),
}


def detect_format(source: TextSource, as_table: bool = False) -> str:
    """Detect the format from a tableaux header, then the extension, then the first lines.

    `as_table` means that table flags were given, so only the extension can select another format.
    """
    if not as_table and _TABLEAUX_PATTERN.match(source.text[:100_000]):
        return "tableaux"
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    return _FORMAT_BY_EXTENSION.get(suffix) or (
        "table" if as_table else _detect_format_from_lines(source)
    )


def warn_if_conll(source: TextSource) -> None:
    """Warn if a file with a table extension appears to contain CoNLL sentences."""
    if source.text.count("\n\n", 0, 100_000) > 2 and _detect_format_from_lines(source) == "conll":
        warn(f"{source.name} is read as a table. If it contains sentences, give --format conll.")


def _detect_format_from_lines(source: TextSource) -> str:
    head = [line[:10_000] for line in islice(source.iter_lines(), 2_000) if line[0] != "#"]
    lines = [line for line in head if line.strip()]
    if lines:
        # Blank lines indicate sentence boundaries if few lines contain a table separator.
        has_boundaries = (
            len(re.findall(r"\S[ \t]*\n\s*\n\s*\S", "".join(head))) or head[-1].isspace()
        )
        if has_boundaries and all(map(_LINE_PATTERNS["conllu"].match, lines)):
            return "conllu"
        if all(map(_LINE_PATTERNS["svmlight"].match, lines)) and ":" in "".join(lines):
            return "svmlight"
        if has_boundaries and 2 * sum(bool(re.search("[,;|]", line)) for line in lines) < len(
            lines
        ):
            return "conll"
    return "table"


@dataclass(frozen=True)
class DataFormat:
    """The format and column roles of a training file.

    Attributes
    ----------
    columns, kinds : the names of all table columns, and the type of each feature column
    target, weight, group, alternative : the columns with those roles; `group` may be a list
    width : the number of svmlight features, or the number of columns per token
    """

    format: str
    columns: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    header: bool = True
    target: str | None = None
    weight: str | None = None
    group: str | list[str] | None = None
    alternative: str | None = None
    zero_based: bool | None = None
    width: int | None = None

    @property
    def group_columns(self) -> list[str]:
        return [self.group] if isinstance(self.group, str) else list(self.group or ())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        defaults = asdict(type(self)(""))
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], path: str) -> Self:
        """Validate and restore the format stored in the model file at `path`."""
        with suppress(TypeError, AttributeError):
            data_format = cls(**stored)
            roles = {
                data_format.target,
                data_format.weight,
                *data_format.group_columns,
                data_format.alternative,
            } - {None}
            if (
                data_format.format in FORMATS
                and all(isinstance(name, str) for name in data_format.columns)
                and {*data_format.kinds, *roles} <= set(data_format.columns)
                and set(data_format.kinds.values()) <= {NUMERIC, CATEGORICAL, TEXT}
                and (
                    data_format.width is None
                    or (type(data_format.width) is int and data_format.width > 0)
                )
            ):
                return data_format
        raise ModelFileError(f"{path} is damaged: its stored data format is invalid.")
