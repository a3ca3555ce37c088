"""Load sequence tasks from the data directory, or generate them."""

import gzip
import re
from itertools import chain

import numpy as np

from maxent import Template

WORD_TEMPLATE = (
    "".join(f"U{i}:%x[{i - 2},0]\n" for i in range(5))
    + "U5:%x[-1,0]/%x[0,0]\nU6:%x[0,0]/%x[1,0]\nUb\nB"
)


def _read_blocks(path):
    text = gzip.decompress(path.read_bytes()).decode()
    return [block.split("\n") for block in text.strip().split("\n\n")]


def load_chunks(directory, split):
    rows = [
        [line.split() for line in block]
        for block in _read_blocks(directory / f"conll2000/{split}.txt.gz")
    ]
    return [[tuple(row[:2]) for row in sentence] for sentence in rows], [
        [row[2] for row in sentence] for sentence in rows
    ]


def load_noun_phrases(directory, split):
    X, y = load_chunks(directory, split)
    return X, [[tag if tag.endswith("-NP") else "O" for tag in tags] for tags in y]


def load_treebank(directory, split, column=3):
    blocks = _read_blocks(directory / f"ud_english_ewt/en_ewt-ud-{split}.conllu.gz")
    rows = [[line.split("\t") for line in block if re.match(r"\d+\t", line)] for block in blocks]
    return [[(row[1],) for row in sentence] for sentence in rows], [
        [row[column] for row in sentence] for sentence in rows
    ]


def load_template(directory, name):
    return (
        Template(WORD_TEMPLATE)
        if name == "words"
        else Template.read(directory / f"crf_templates/crfpp/{name}/template")
    )


def expand_template(features, X):
    """Return the template's features of each token, as lists of strings."""
    macro = re.compile(r"%x\[(-?\d+),(\d+)\]")
    lines = [
        (macro.sub("{}", line), [(int(row), int(column)) for row, column in macro.findall(line)])
        for line in features.text.splitlines()
        if line.startswith("U")
    ]

    def get_cell(x, t, column):
        return f"_B{t}" if t < 0 else f"_B+{t - len(x) + 1}" if t >= len(x) else x[t][column]

    return [
        [
            [
                pattern.format(*(get_cell(x, t + row, column) for row, column in references))
                for pattern, references in lines
            ]
            for t in range(len(x))
        ]
        for x in X
    ]


def extract_feature_dicts(X):
    """Return the orthographic and part-of-speech features of each token and its neighbors.

    False values are omitted: CRFsuite would give them weights and so fit a different model.
    """

    def extract_token_features(x, t):
        word = x[t][0]
        features = {"bias": 1.0, "last3": word[-3:], "last2": word[-2:], "digit": word.isdigit()}
        for keys, position in zip(_FEATURE_KEYS, (t - 1, t, t + 1), strict=True):
            if 0 <= position < len(x):
                word, *tag = x[position]
                values = (
                    word.lower(),
                    word.istitle(),
                    word.isupper(),
                    *tag,
                    *(pos_tag[:2] for pos_tag in tag),
                )
                features.update(zip(keys, values, strict=False))
            else:
                features[keys[-1]] = True
        return {key: value for key, value in features.items() if value}

    return [[extract_token_features(x, t) for t in range(len(x))] for x in X]


_FEATURE_KEYS = [
    [f"{side}:{name}" for name in ("word", "title", "upper", "tag", "tag2", "edge")]
    for side in "-0+"
]


def generate_embeddings(X, y):
    """Return a synthetic embedding per token: 100 correlated values that depend on its tags."""
    random = np.random.default_rng(0)
    words, tags = (
        np.unique(list(values), return_inverse=True)[1]
        for values in ((t[0] for x in X for t in x), chain(*y))
    )
    tag_frequencies = np.zeros((words.max() + 1, tags.max() + 1))
    np.add.at(tag_frequencies, (words, tags), 1)
    tag_frequencies /= tag_frequencies.sum(axis=1, keepdims=True)
    table = tag_frequencies @ random.normal(
        0, 0.35, (tag_frequencies.shape[1], 100)
    ) + random.normal(size=(len(tag_frequencies), 100))
    lags = np.abs(np.subtract.outer(range(100), range(100)))
    table = 0.4 * table @ np.linalg.cholesky(0.8**lags).T + random.normal(0, 0.3, 100)
    return np.split(table[words], np.cumsum(list(map(len, X)))[:-1])


def generate_sequences(n_tokens, n_labels=20, length=25):
    """Sample Markov chain labels and Zipf-distributed words, a third shared by all labels."""
    random = np.random.default_rng(0)
    transition_cdf = random.dirichlet(np.full(n_labels, 0.2), n_labels).cumsum(axis=1)
    y = np.zeros((n_tokens // length, length), int)
    for t in range(length):
        y[:, t] = (transition_cdf[y[:, t - 1], :-1] < random.random((len(y), 1))).sum(axis=1)
    ranks = random.zipf(1.4, y.shape) % 10**6
    words = ranks * (n_labels + 1) + np.where(random.random(y.shape) < 1 / 3, n_labels, y)
    return [[(str(word),) for word in sentence] for sentence in words.tolist()], y.tolist()
