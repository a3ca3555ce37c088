"""A comparison of the model family on one task: part-of-speech tagging.

                              one label        a sequence     any graph
    generative, p(x, y)       naive Bayes      HMM
    discriminative, p(y | x)  MaxEnt           CRF            GraphCRF

The sentences are from the English Web Treebank; see data/treebank/README.
"""

import gzip
import time
from itertools import chain
from pathlib import Path

from maxent import CRF, HMM, Graph, GraphCRF, MaxEnt, NaiveBayes
from maxent.io import read_conll

DATA = Path(__file__).parent / "data" / "treebank"


def extract_word_features(word):
    shape = "digit" if word[0].isdigit() else "capital" if word[0].isupper() else "plain"
    return {"word": word.lower(), "last2": word[-2:], "last3": word[-3:], "shape": shape}


def build_dependency_tree(nodes, heads):
    """Return a graph that links each word to its head. Heads are one-based; the root's is 0."""
    return Graph(nodes, [(int(head) - 1, t) for t, head in enumerate(heads.split()) if head != "0"])


def load_datasets(split):
    """Return the inputs and labels of the same sentences in each model's input format."""
    tokens, tags = read_conll(DATA / f"{split}.tsv.gz")
    heads = gzip.decompress((DATA / f"{split}.heads.gz").read_bytes()).decode().splitlines()
    words = [[token[0] for token in sentence] for sentence in tokens]
    word_features = [list(map(extract_word_features, sentence)) for sentence in words]
    return {
        "words": (list(chain(*word_features)), list(chain(*tags))),
        "symbols": (words, tags),
        "chains": (word_features, tags),
        "trees": (list(map(build_dependency_tree, word_features, heads, strict=True)), tags),
    }


train, test = load_datasets("train"), load_datasets("test")
print(f"{'':26}Accuracy  Fit and tag")
for name, model, input_format in [
    ("Naive Bayes", NaiveBayes(alpha=0.1), "words"),
    ("MaxEnt", MaxEnt(), "words"),
    ("HMM, on words alone", HMM(), "symbols"),
    ("CRF", CRF(), "chains"),
    ("CRF on dependency trees", GraphCRF(), "trees"),
]:
    model.fit(*train[input_format]).score(
        *test[input_format]
    )  # Warm up, to exclude compilation from the timing.
    start_time = time.perf_counter()
    accuracy = model.fit(*train[input_format]).score(*test[input_format])
    print(f"{name:26}{accuracy:8.1%}{time.perf_counter() - start_time:11.2f} s")
print("\nThe last is given each sentence's true tree, in place of the order of its words.")
