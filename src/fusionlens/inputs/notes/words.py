"""The words of a note that many patients' notes share. A rarer word leaves no trace in these features."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from statistics import fmean
from zlib import crc32

import numpy as np
from scipy import sparse

from fusionlens import privacy
from fusionlens.inputs.notes.sentences import sentences

MOST_TERMS = 2048
_MOST_PATIENTS = 20_000  # whose notes choose the terms
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]+")  # numbers are mostly dates and ids
# After NegEx (Chapman and others 2001). Text in another language has no such marks, and relies on the encoder.
_DENIALS = frozenset({"no", "not", "without", "negative", "denies", "denied", "neither", "nor", "never"})
_TURNS = frozenset({"but", "however", "although", "though", "except", "change", "changes", "changed"})


def terms(sentence: str) -> set[int]:
    """A checksum of each word and each pair of neighbours. A word after a denial is another term than the word.

    >>> terms("Effusion.") <= terms("Small effusion"), terms("Effusion.") <= terms("No mass or effusion")
    (True, False)
    """
    words = []
    is_denied = False
    for word in _WORD.findall(sentence.casefold()):
        is_denied = is_denied and word not in _TURNS
        words.append(f"-{word}" if is_denied else word)
        is_denied = is_denied or word in _DENIALS
    return {_checksum(term) for term in (*words, *map(" ".join, pairwise(words)))}


def note_terms(text: str) -> set[int]:
    """The `terms` of all its sentences."""
    return set().union(*map(terms, sentences(text)))


def common_terms(texts: Iterable[str], patients: Iterable[str]) -> tuple[int, ...]:
    """The `MOST_TERMS` terms that most patients have. None is that of a small group, or of all but a small group."""
    notes = defaultdict(set)
    for text, patient in zip(texts, patients, strict=True):
        notes[patient].add(text)
    chosen = sorted(notes)[:: 1 + len(notes) // _MOST_PATIENTS]
    counts: Counter[int] = Counter()
    for patient in chosen:
        counts.update(set().union(*map(note_terms, notes[patient])))
    shared = [term for term, count in counts.items() if min(count, len(chosen) - count) >= privacy.SMALLEST_GROUP]
    return tuple(sorted(sorted(shared, key=lambda term: (-counts[term], term))[:MOST_TERMS]))


def familiar_shares(texts: Iterable[str], vocabulary: Sequence[int]) -> np.ndarray:
    """For each text, the share of its words that are in the `vocabulary`, denied or not; 0 if it has no word."""
    known = set(vocabulary)

    @cache
    def is_familiar(word: str) -> bool:
        return _checksum(word) in known or _checksum(f"-{word}") in known

    return np.array([fmean([*map(is_familiar, _WORD.findall(text.casefold()))] or [0]) for text in texts], np.float32)


def term_marks(texts: Iterable[str], vocabulary: Sequence[int]) -> sparse.csr_array:
    """1 where a text has a term of the `vocabulary`: (texts, terms)."""
    places = dict(zip(vocabulary, range(len(vocabulary)), strict=True))
    rows = [np.array([places[term] for term in note_terms(text) if term in places], np.int32) for text in texts]
    columns = np.concatenate([np.empty(0, np.int32), *rows])
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(rows), len(vocabulary)))


def _checksum(term: str) -> int:
    return crc32(term.encode())
