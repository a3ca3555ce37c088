"""Predefined features for tagging words, in any language that separates them with spaces."""

import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import Any

from maxent.features.templates import Template

# The columns derived from a word. The token's remaining columns follow them.
_COLUMNS = (
    "lower",
    "word",
    "shape",
    "prefix1",
    "prefix2",
    "prefix3",
    "prefix4",
    "suffix1",
    "suffix2",
    "suffix3",
    "suffix4",
    "suffix5",
)
_WINDOW = {"lower": (-2, -1, 1, 2), "shape": (-1, 1), "suffix2": (-1, 1), "suffix3": (-1, 1)}
_MAX_COLUMNS = 1_000


class WordFeatures(Template):
    """For a `CRF`: a word's spelling, shape and affixes, its neighbors', and any other columns.

    Parameters
    ----------
    n_columns : int, default 1
        The number of columns in a token, which is a tuple or a string. The first is the word. Each
        other column produces unigrams, bigrams and trigrams within offsets -2 to +2.

    Examples
    --------
    >>> from maxent import CRF
    >>> model = CRF(WordFeatures()).fit([["Ann", "walked"]], [["NAME", "VERB"]])
    >>> model.predict([["Bob", "talked"]])
    [['NAME', 'VERB']]
    """

    def __init__(self, n_columns: int = 1) -> None:
        if type(n_columns) is not int or not 0 < n_columns <= _MAX_COLUMNS:
            raise ValueError(f"n_columns is {n_columns!r:.60}. Expected 1 to {_MAX_COLUMNS:,}.")
        feature_specs: list[tuple[str, tuple[int, ...]]] = [
            (name, (row,)) for name in _COLUMNS for row in (0, *_WINDOW.get(name, ()))
        ]
        feature_specs += [("lower", (-1, 0)), ("lower", (0, 1)), ("shape", (-1, 0, 1))]
        extra_columns = [f"column{column}" for column in range(1, n_columns)]
        windows = [
            range(first, first + size) for size in (1, 2, 3) for first in range(-2, 4 - size)
        ]
        feature_specs += [(name, tuple(rows)) for name in extra_columns for rows in windows]
        index_by_name = {name: index for index, name in enumerate([*_COLUMNS, *extra_columns])}
        lines = [
            f"U{name}[{','.join(map(str, rows))}]:"
            + "/".join(f"%x[{row},{index_by_name[name]}]" for row in rows)
            for name, rows in feature_specs
        ]
        super().__init__("\n".join(["Ubias", *lines]))
        self._n_columns, self.unigrams.token_transform = n_columns, self._expand_token

    @property
    def n_columns(self) -> int:
        return self._n_columns

    def _expand_token(self, token: Any) -> tuple[Any, ...]:
        if len(token) < self._n_columns:
            raise ValueError(f"The token {token!r:.60} has fewer than {self.n_columns} columns.")
        return (*_compute_word_columns(str(token[0])), *token[1 : self._n_columns])

    def __repr__(self) -> str:
        return f"WordFeatures({self.n_columns})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.n_columns,)


@lru_cache(maxsize=2**16)
def _compute_word_columns(word: str) -> tuple[str, ...]:
    word = unicodedata.normalize("NFC", word)
    lower, shape = word.lower(), "".join(key for key, _ in groupby(map(_classify_character, word)))
    return lower, word, shape, *(lower[:n] for n in range(1, 5)), *(lower[-n:] for n in range(1, 6))


def _classify_character(character: str) -> str:
    category = unicodedata.category(character)
    return (
        "X"
        if category in ("Lu", "Lt")
        else "x"
        if category[0] in "LM"
        else "d"
        if category[0] == "N"
        else character
    )
