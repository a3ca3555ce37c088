"""Data file readers, and reshaping of choice data."""

from maxent.io.conll import read_conll, read_conllu
from maxent.io.svmlight import read_svmlight
from maxent.io.tableaux import read_tableaux
from maxent.io.tables import read_table
from maxent.io.wide import wide_to_long

__all__ = [
    "read_conll",
    "read_conllu",
    "read_svmlight",
    "read_table",
    "read_tableaux",
    "wide_to_long",
]
