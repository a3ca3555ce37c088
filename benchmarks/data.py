"""Generate data sets, or load them from the directory that docs/performance.md describes."""

import gzip
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from benchmarks import sequences


def generate_dense(n_rows, n_columns, n_labels=2):
    """Generate correlated, uncentered columns with scales from 0.1 to 1,000."""
    random = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(range(n_columns), range(n_columns)))
    X = random.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(0.8**lags).T
    scores = X @ random.normal(0, 1.4 / np.sqrt(n_columns), (n_columns, n_labels))
    y = np.argmax(scores + random.gumbel(size=scores.shape), axis=1)
    X += random.normal(0, 3, n_columns)
    X *= 10 ** random.uniform(-1, 3, n_columns)
    return X, y


def generate_many_classes(_):
    """Generate 5,000 rows of 20 standard normal columns, in 180 classes of about 28 rows each."""
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 20))
    return X, np.argmax(X @ random.normal(0, 0.5, (20, 180)) + random.gumbel(size=(5000, 180)), 1)


def generate_sparse(n_rows, n_columns, n_labels):
    """Generate 30 entries per row, in columns whose frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    columns = (n_columns ** random.random(30 * n_rows)).astype(np.int32)
    row_offsets = np.arange(0, len(columns) + 1, 30, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(len(columns)), columns, row_offsets), (n_rows, n_columns))
    X.sum_duplicates()
    X.data[:] = 1
    scores = X @ random.normal(0, 0.5, (n_columns, n_labels))
    return X, np.argmax(scores + random.gumbel(size=scores.shape), axis=1)


def load_letter(directory):
    table = pd.read_csv(directory / "letter/letter-recognition.data.gz", header=None, nrows=16_000)
    return np.ascontiguousarray(table.iloc[:, 1:], dtype=float), table[0].to_numpy(str)


def load_a9a(directory):
    X, y = load_svmlight_file(directory / "a9a/a9a.gz")
    return sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4"))), y


def load_banking_texts(directory):
    table = pd.read_csv(directory / "banking77/train.csv.gz")
    return table["text"].tolist(), table["category"].tolist()


def load_banking(directory):
    texts, y = load_banking_texts(directory)
    return CountVectorizer(ngram_range=(1, 2), min_df=2, dtype=float).fit_transform(
        texts
    ), np.array(y)


def load_newsgroups(directory, values, two_classes=False):
    """Load the words that occur in at least 2 posts. `values` is counts, presence or tf-idf."""
    table = pd.read_csv(directory / "20newsgroups/train.csv.gz", encoding="latin-1")
    X = CountVectorizer(min_df=2, binary=values == "presence", dtype=float).fit_transform(
        table["text"]
    )
    y = pd.factorize(table["label"], sort=True)[0]
    return TfidfTransformer().fit_transform(
        X
    ) if values == "tf-idf" else X, y // 10 if two_classes else y


def load_ppattach(directory):
    with gzip.open(directory / "ppattach/training.gz", "rt") as lines:
        rows = [line.split() for line in lines]
    return [tuple(row[1:5]) for row in rows], [row[5] for row in rows]


def load_names(directory):
    pairs = [
        (name.strip(), gender)
        for gender in ("female", "male")
        for name in (directory / f"names/{gender}.txt").read_text().splitlines()
    ]
    return [name for name, _ in pairs], [gender for _, gender in pairs]


def load_messages(directory):
    with gzip.open(directory / "sms_spam/SMSSpamCollection.gz", "rt", encoding="utf-8") as lines:
        labels, texts = zip(*(line.rstrip("\n").split("\t", 1) for line in lines), strict=True)
    return list(texts), list(labels)


def load_tagged_words(directory):
    X, y = sequences.load_treebank(directory, "dev")
    return [word for x in X for (word,) in x], [tag for tags in y for tag in tags]


def extract_attachment_features(words):
    verb, noun, preposition, complement = words
    return {
        "bias": 1,
        "verb": verb,
        "noun": noun,
        "preposition": preposition,
        "complement": complement,
        "verb+preposition": f"{verb} {preposition}",
        "noun+preposition": f"{noun} {preposition}",
    }


def extract_name_features(name):
    name = name.lower()
    return {"bias": 1, "first": name[0], "last": name[-1], "last2": name[-2:], "last3": name[-3:]}


def extract_query_features(text):
    words = text.lower().split()
    return dict.fromkeys(["<bias>", *words, *map(" ".join, pairwise(words))], 1)
