"""Span tags such as ``B-PER``, and the tagging schemes that constrain their transitions."""

from collections.abc import Collection
from typing import Any, NamedTuple

SCHEMES = "BIO", "BIOES", "BILOU"  # Each name lists the letters that the scheme uses.
_SCHEME_ALIASES = {"IOB2": "BIO", "IOBES": "BIOES", "BILUO": "BILOU"}
_ROLE_BY_LETTER = {"B": "B", "I": "I", "O": "O", "E": "E", "L": "E", "S": "S", "U": "S"}


class Tag(NamedTuple):
    """A token's `role` in a span of some `type`: Begin, Inside, End, Single, or Outside any."""

    letter: str
    role: str
    type: str


OUTSIDE_TAG = Tag("O", "O", "")


def parse_tag(label: Any) -> Tag | None:
    """Return the parts of a label such as ``B-PER``, ``B_PER``, ``B`` or ``O``, or else None."""
    if not isinstance(label, str) or label[:1] not in _ROLE_BY_LETTER or label[1:2] not in "-_":
        return None
    if label[0] == "O":
        return OUTSIDE_TAG if label == "O" else None
    return Tag(label[0], _ROLE_BY_LETTER[label[0]], label[2:])


def normalize_scheme_name(name: str) -> str | None:
    """Return the canonical name of a scheme, or None if `name` is unknown."""
    name = _SCHEME_ALIASES.get(name.upper(), name.upper())
    return name if name in SCHEMES else None


def infer_scheme(labels: Collection[Any]) -> str | None:
    """Return the simplest scheme that covers `labels`, or None. At least one must be a B tag."""
    letters = {tag.letter if tag else "?" for tag in map(parse_tag, labels)}
    matching_schemes = (scheme for scheme in SCHEMES if letters <= set(scheme))
    return next(matching_schemes, None) if "B" in letters else None


def continues_span(previous: Tag, tag: Tag) -> bool:
    """Return whether two consecutive tags belong to the same span."""
    return previous.role in "BI" and tag.role in "IE" and previous.type == tag.type


def is_valid_transition(previous: Tag, tag: Tag, scheme: str) -> bool:
    """Return whether `tag` may follow `previous`. Sequence boundaries are `OUTSIDE_TAG`."""
    if tag.role in "IE":
        return continues_span(previous, tag)
    return scheme == "BIO" or previous.role not in "BI"
