"""From a classifier of single words to a CRF, with the same feature functions.

The sentences are from the English Web Treebank; see data/treebank/README.
"""

import gzip
from collections import Counter
from itertools import chain
from pathlib import Path

from maxent import CRF, MaxEnt, per_label

DATA = Path(__file__).parent / "data" / "treebank"


def read_sentences(name):
    text = gzip.decompress((DATA / f"{name}.tsv.gz").read_bytes()).decode()
    sentences = [
        [line.split("\t") for line in block.split("\n")] for block in text.strip().split("\n\n")
    ]
    return [[word for word, _ in rows] for rows in sentences], [
        [tag for _, tag in rows] for rows in sentences
    ]


def extract_word_features(words, t):
    word = words[t]
    return {
        "bias": 1,
        "word": word.lower(),
        "last2": word[-2:],
        "last3": word[-3:],
        "capital": word[0].isupper(),
        "digit": any(map(str.isdigit, word)),
    }


X, y = read_sentences("train")
X_test, y_test = read_sentences("test")
true_tags = list(chain.from_iterable(y_test))


# 1. Classify each word independently. An input is a sentence and a token index.
def list_token_inputs(sentences):
    return [(words, t) for words in sentences for t in range(len(words))]


word_model = MaxEnt(per_label(lambda x: extract_word_features(*x))).fit(
    list_token_inputs(X), list(chain.from_iterable(y))
)
print(f"MaxEnt, word by word: {word_model.score(list_token_inputs(X_test), true_tags):.1%}")

# 2. The same weights, and one more for each pair of adjacent tags. An input is a sentence.
crf = CRF(per_label(extract_word_features), pairs="all").fit(X, y)
print(f"CRF, whole sentences: {crf.score(X_test, y_test):.1%}")

# 3. Transitions help on words whose tag depends on the neighboring tags.
predictions = zip(
    word_model.predict(list_token_inputs(X_test)),
    chain.from_iterable(crf.predict(X_test)),
    strict=True,
)
corrected_words = Counter(
    words[t].lower()
    for (words, t), tag, (maxent_tag, crf_tag) in zip(
        list_token_inputs(X_test), true_tags, predictions, strict=True
    )
    if maxent_tag != tag == crf_tag
)
print(
    "\nMost often corrected:",
    ", ".join(f"{word} ({n})" for word, n in corrected_words.most_common(5)),
)

print("\nStrongest transitions")
transitions = {name[1:]: weight for name, weight in crf.weights_.items() if name[0] == "transition"}
for (previous, tag), weight in Counter(transitions).most_common(5):
    print(f"  {previous:>6} -> {tag:6}{weight:+.2f}")

sentence = ["I", "want", "to", "book", "a", "flight", "to", "Paris"]
print(f"\n{' '.join(sentence)}")
print(f"  MaxEnt      {' '.join(word_model.predict(list_token_inputs([sentence])))}")
for tags, probability in crf.predict_top([sentence], 3)[0]:
    print(f"  CRF, {probability:5.1%}  {' '.join(tags)}")
