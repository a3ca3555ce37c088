"""Readers for the token-per-line formats CoNLL and CoNLL-U (Universal Dependencies)."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar

from maxent.errors import format_items, warn
from maxent.io.source import TextSource, read_source

Item = TypeVar("Item")
FORM_COLUMNS, UPOS_COLUMN, _CONLLU_FIELD_COUNT = slice(1, 2), 3, 10
_NON_WORD_ID_PATTERN = re.compile(r"\d+[-.]\d+")  # A multiword token's range, or an empty node.
_DOCUMENT_MARKER = "-DOCSTART-"


class ConllCorpus(NamedTuple):
    """A file's `lines`, each token's `fields` and line index, and each sentence's token offset."""

    lines: list[str]
    fields: list[list[str]]
    line_indices: list[int]
    sentence_offsets: list[int]
    is_tab_separated: bool

    @property
    def column_count(self) -> int:
        return len(self.fields[0])

    def group_by_sentence(self, items: list[Item]) -> list[list[Item]]:
        """Split `items`, which has one item per token, into one list per sentence."""
        return [items[start:stop] for start, stop in pairwise(self.sentence_offsets)]

    def get_tokens(self, columns: slice) -> list[list[tuple[str, ...]]]:
        return self.group_by_sentence([tuple(fields[columns]) for fields in self.fields])

    def get_labels(self, column: int, unknown: str | None = None) -> list[list[Any]]:
        return self.group_by_sentence(
            [None if fields[column] == unknown else fields[column] for fields in self.fields]
        )

    def format_with_labels(self, column: int, labels: list[list[Any]]) -> str:
        """Return the text with `labels` in `column`. An index past the last column appends one."""
        lines, sep = self.lines.copy(), "\t" if self.is_tab_separated else " "
        for line_index, fields, label in zip(
            self.line_indices, self.fields, chain.from_iterable(labels), strict=True
        ):
            lines[line_index] = sep.join([*fields[:column], str(label), *fields[column + 1 :]])
        return "\n".join(lines).removesuffix("\n") + "\n"


def read_conll(
    path: Any, *, encoding: str | None = None
) -> tuple[list[list[tuple[str, ...]]], list[list[Any]]]:
    """Return each sentence's tokens (tuples of all but the last column) and labels (the last).

    Tabs or spaces separate the columns, and an empty line ends a sentence. ``#`` is an ordinary
    token. See `read_table` for the parameters.

    Examples
    --------
    >>> from io import StringIO
    >>> read_conll(StringIO("Room NN O\\n# SYM O\\n\\n5 CD B-NUM\\n"))
    ([[('Room', 'NN'), ('#', 'SYM')], [('5', 'CD')]], [['O', 'O'], ['B-NUM']])
    """
    corpus = parse_conll(source := read_source(path, encoding))
    if corpus.column_count < 2:
        raise ValueError(
            f"{source.name} has only one column; expected at least two. Add a label after each "
            "token."
        )
    return corpus.get_tokens(slice(-1)), corpus.get_labels(-1)


def read_conllu(
    path: Any, *, encoding: str | None = None
) -> tuple[list[list[tuple[str, ...]]], list[list[Any]]]:
    """Return each sentence's words as tuples ``(FORM,)``, and their UPOS tags (None for ``_``).

    Comments, multiword tokens and empty nodes are skipped. See `read_table` for the parameters.
    """
    corpus = parse_conllu(read_source(path, encoding))
    return corpus.get_tokens(FORM_COLUMNS), corpus.get_labels(UPOS_COLUMN, "_")


def _split_fields(line: str, is_tab_separated: bool) -> list[str]:
    """Split at tabs, or at runs of ASCII spaces and tabs. Other whitespace can be a token."""
    if is_tab_separated:
        return [field.strip(" ") for field in line.strip(" \t").split("\t") if field.strip(" ")]
    return [field for field in line.replace("\t", " ").split(" ") if field]


def parse_conll(source: TextSource) -> ConllCorpus:
    lines = source.text.split("\n")
    sample_lines = [line.strip(" \t") for line in lines[:2_000] if line.strip() and line[0] != "#"]
    # In a tab-separated file, a token may contain spaces.
    widths = {
        use_tabs: Counter(len(_split_fields(line, use_tabs)) for line in sample_lines)
        for use_tabs in (True, False)
    }
    is_tab_separated = (
        bool(sample_lines) and 1 not in widths[True] and len(widths[True]) <= len(widths[False])
    )
    width = max(widths[is_tab_separated], key=widths[is_tab_separated].__getitem__, default=0)

    def iter_tokens() -> Iterator[tuple[int, list[str] | None]]:
        for line_index, line in enumerate(lines):
            fields = _split_fields(line, is_tab_separated)
            if not line.strip() or fields[0].startswith(_DOCUMENT_MARKER):
                yield line_index, None
            elif _is_metadata_comment(line):
                continue
            elif line.startswith(("# ", "##")) and len(fields) != width:
                comment_line_numbers.append(line_index + 1)
            elif len(fields) == width:
                yield line_index, fields
            else:
                raise source.build_error(
                    line_index + 1,
                    f"{line!r:.60} has {len(fields)} columns, but most lines have {width}. Correct "
                    "or delete the line.",
                )

    comment_line_numbers: list[int] = []
    corpus = _build_corpus(source, lines, iter_tokens(), is_tab_separated)
    if comment_line_numbers:
        warn(
            f"{source.name}: lines {format_items(comment_line_numbers)} are parsed as comments, "
            "not as tokens."
        )
    return corpus


def _is_metadata_comment(line: str) -> bool:
    return bool(re.match(r"# [\w. ]+ = |# new(doc|par)$", line))


def parse_conllu(source: TextSource) -> ConllCorpus:
    lines = source.text.split("\n")

    def iter_words() -> Iterator[tuple[int, list[str] | None]]:
        expected_id = 1
        for line_index, line in enumerate(lines):
            if not (line := line.strip(" \t")):
                expected_id = 1
                yield line_index, None
                continue
            if line[0] == "#":
                continue
            if (
                len(fields := _split_fields(line, True))
                != _CONLLU_FIELD_COUNT
                != len(fields := _split_fields(line, False))
            ):
                raise source.build_error(
                    line_index + 1,
                    f"{line!r:.60} does not have the ten fields of CoNLL-U, separated by tabs.",
                )
            if fields[0] == str(expected_id):
                expected_id += 1
                yield line_index, fields
            elif not _NON_WORD_ID_PATTERN.fullmatch(fields[0]):
                raise source.build_error(
                    line_index + 1,
                    f"the word ID is {fields[0]!r:.20}; expected {expected_id}. An empty line must "
                    "end each sentence, and must not occur within one.",
                )

    return _build_corpus(source, lines, iter_words(), True)


def _build_corpus(
    source: TextSource,
    lines: list[str],
    tokens: Iterator[tuple[int, list[str] | None]],
    is_tab_separated: bool,
) -> ConllCorpus:
    """Build a corpus from (line index, fields) pairs. Fields of None end a sentence."""
    corpus = ConllCorpus(lines, [], [], [0], is_tab_separated)
    for line_index, fields in chain(tokens, [(0, None)]):
        if fields:
            corpus.fields.append(fields)
            corpus.line_indices.append(line_index)
        elif corpus.sentence_offsets[-1] < len(corpus.fields):
            corpus.sentence_offsets.append(len(corpus.fields))
    if not corpus.fields:
        raise ValueError(f"{source.name} has no tokens.")
    return corpus
