"""Encoding one column of an item table as feature columns. An encoder is fitted once, then applied to new items."""

import ast
import contextlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recfast.errors import InputError, InputTypeError, import_optional
from recfast.kernels.linalg.conversion import as_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, compute_offsets, stack_rows
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.runtime.validation import FLOAT64, Array, as_numbers

type Cells = list[Any]

# scikit-learn's token pattern, but not split at the vowel marks of Hebrew, Arabic and Indic scripts, which \w omits.
TOKEN_PATTERN = r"\w[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]+"

# The tokens of a list as Python, NumPy, JSON, Spark or PostgreSQL prints it. NumPy separates elements with spaces.
BRACKETS = {"[": "]", "{": "}", "(": ")"}
NULL = r"None|null|NULL|nan|NaN|<NA>|\.\.\."
SCALAR = rf"(?:{NULL}|True|False|[-+]?\d++\.?\d*+(?:e[-+]?\d++)?)(?=[\s,\])}}])"
QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
LIST_TOKEN = re.compile(
    rf"""(?P<mapping> \{{ \s* {QUOTED} \s* : )
    | (?P<open> [\[{{] | \( (?= \s* (?: ['")] | {SCALAR} , ) ) )  # other parentheses are text
    | (?P<close> [\])}}] )
    | (?P<quoted> {QUOTED} ) (?= \s* (?: [,\])}}'"] | {SCALAR} ) )
    | (?P<scalars> (?: {SCALAR} \s* )++ ) (?= [,\])}}'"] )
    | (?P<text> [^\s,] [^,\[\]{{}}]* )""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class TextEncoder:
    """TF-IDF of lowercased word n-grams, with scikit-learn's weighting and L2-normalized rows."""

    column: str
    longest_phrase: int
    stop_words: str | list[str] | None
    terms: list[str]
    idf: list[float]

    def fit_encode(self, cells: Cells, min_items: int, max_terms: int | None) -> tuple[TextEncoder, CSRMatrix]:
        """Return an encoder with the vocabulary of `cells`, and their features."""
        texts, vectorizer = _to_texts(cells), self._build_vectorizer().set_params(min_df=min_items)
        try:
            counts = vectorizer.fit_transform(texts)
        except ValueError:  # no term occurs in `min_items` cells
            return self, CSRMatrix.from_dense(np.empty((len(cells), 0)))
        # The most frequent terms; ties are broken in code-point order. `max_features` has no tie rule.
        kept = np.sort(np.argsort(-np.ravel(counts.sum(axis=0)), kind="stable")[:max_terms])
        terms, counts = vectorizer.get_feature_names_out()[kept].tolist(), counts[:, kept]
        fitted = replace(self, terms=terms, idf=_import_sklearn_text().TfidfTransformer().fit(counts).idf_.tolist())
        return fitted, fitted._apply_idf(as_sparse(self.column, counts, FLOAT64))

    def encode(self, cells: Cells) -> CSRMatrix:
        """Return one row of features for each of `cells`."""
        return self._apply_idf(
            _count_terms(list(map(self._build_vectorizer().build_analyzer(), _to_texts(cells))), self.terms)
        )

    def get_feature_names(self) -> list[str]:
        """Return the name of each feature."""
        return [f"{self.column}:{term}" for term in self.terms]

    def _build_vectorizer(self) -> Any:
        stop_words = self.stop_words
        if isinstance(stop_words, list):  # scikit-learn warns of those that are not tokens, which never match
            stop_words = [word for word in stop_words if re.fullmatch(TOKEN_PATTERN, word)]
        return _import_sklearn_text().CountVectorizer(
            lowercase=False, token_pattern=TOKEN_PATTERN, stop_words=stop_words, ngram_range=(1, self.longest_phrase)
        )

    def _apply_idf(self, counts: CSRMatrix) -> CSRMatrix:
        """Return count x IDF with L2-normalized rows. `TfidfTransformer.transform` would round differently."""
        weighted = counts.with_data(counts.data * np.array(self.idf)[counts.indices])
        return compute_row_norms(self.column, weighted, normalize=True)[0]


@dataclass(frozen=True)
class LabelEncoder:
    """One 0/1 feature per tag or category. Case and surrounding whitespace are ignored."""

    column: str
    separator: str | None  # a regular expression; None for one category per cell
    labels: list[str]

    def fit_encode(self, cells: Cells) -> tuple[LabelEncoder, CSRMatrix]:
        """Return an encoder with the labels of `cells`, and their features."""
        label_sets = self._extract_labels(cells)
        fitted = replace(self, labels=sorted(set(itertools.chain.from_iterable(label_sets))))
        return fitted, _count_terms(label_sets, fitted.labels)

    def encode(self, cells: Cells) -> CSRMatrix:
        """Return one row of features for each of `cells`."""
        return _count_terms(self._extract_labels(cells), self.labels)

    def get_feature_names(self) -> list[str]:
        """Return the name of each feature."""
        return [f"{self.column}={label}" for label in self.labels]

    def _extract_labels(self, cells: Cells) -> list[set[str]]:
        return [{label.strip().casefold() for label in self._split_cell(cell)} - {""} for cell in cells]

    def _split_cell(self, cell: Any) -> list[str]:
        if self.separator is None or not isinstance(cell, str):
            return _flatten_to_strings(cell)
        if cell.lstrip()[:1] in BRACKETS and (elements := _parse_list(cell.strip(), self.separator)) is not None:
            return _flatten_to_strings(elements)
        return re.split(self.separator, _flatten_to_strings(cell)[0])


@dataclass(frozen=True)
class NumberEncoder:
    """A number min-max scaled to 0..1, the range of a binary feature. A missing value is imputed with the mean."""

    column: str
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0

    def fit_encode(self, cells: Cells) -> tuple[NumberEncoder, CSRMatrix]:
        """Return an encoder with the range and mean of `cells`, and their features."""
        known = self._convert_numbers([cell for cell in cells if cell is not None])
        fitted = self
        if len(known):
            fitted = replace(self, low=float(known.min()), high=float(known.max()), mean=float(known.mean()))
        return fitted, fitted.encode(cells)

    def encode(self, cells: Cells) -> CSRMatrix:
        """Return one row of features for each of `cells`."""
        numbers = self._convert_numbers([self.mean if cell is None else cell for cell in cells])
        scaled = np.clip((numbers - self.low) / (self.high - self.low or 1), 0, 1)
        return CSRMatrix.from_dense(scaled[:, np.newaxis])

    def get_feature_names(self) -> list[str]:
        """Return the name of each feature."""
        return [self.column]

    def _convert_numbers(self, cells: Cells) -> Array:
        numbers = as_numbers(f"column {self.column!r}", cells).astype(np.float64)
        if numbers.ndim != 1 or not np.isfinite(numbers).all():
            raise InputError(f"column {self.column!r} must hold one finite number per item")
        return numbers


type Encoder = TextEncoder | LabelEncoder | NumberEncoder


def merge_encoders(old: tuple[Encoder, ...], new: tuple[Encoder, ...]) -> tuple[Encoder, ...] | None:
    """Return `old` with the labels of `new` added, or None if they differ in anything but their labels."""
    if len(old) != len(new):
        return None
    merged: list[Encoder] = []
    for encoder, other in zip(old, new, strict=True):
        if isinstance(encoder, LabelEncoder) and isinstance(other, LabelEncoder) and encoder.column == other.column:
            merged.append(replace(encoder, labels=list(dict.fromkeys(encoder.labels + other.labels))))
        elif encoder == other:
            merged.append(encoder)
        else:
            return None
    return tuple(merged)


def remap_features(rows: CSRMatrix, source: tuple[Encoder, ...], target: tuple[Encoder, ...]) -> CSRMatrix:
    """Renumber the columns of `rows` from the features of `source` to those of `target`, which has more labels."""
    if source == target:
        return rows
    blocks, n_columns = [], 0
    for old, new in zip(source, target, strict=True):
        indices = dict(zip(new.get_feature_names(), itertools.count(n_columns)))
        blocks.append(np.fromiter(map(indices.__getitem__, old.get_feature_names()), np.int32))
        n_columns += len(indices)
    renumbered = replace(rows, indices=np.concatenate(blocks)[rows.indices], n_columns=n_columns)
    return as_sparse("features", renumbered.to_scipy(), rows.dtype)


def _import_sklearn_text() -> Any:
    return import_optional("sklearn.feature_extraction.text", "scikit-learn", "a text column")


def _to_texts(cells: Cells) -> list[str]:
    return [" ".join(_flatten_to_strings(cell)).lower() for cell in cells]


def _parse_list(cell: str, separator: str) -> Cells | None:
    """Return the flattened elements of a printed list, or None unless `cell` is exactly one list."""
    elements: Cells = []
    closing_brackets: list[str] = []
    for match in LIST_TOKEN.finditer(cell):
        token_type, token = match.lastgroup, match[0]
        if token_type == "open" and (closing_brackets or match.start() == 0):
            closing_brackets.append(BRACKETS[token])
        elif not closing_brackets or (token_type == "close" and token != closing_brackets.pop()):
            return None
        elif token_type == "mapping":
            raise InputTypeError(f"a cell contains a mapping, {cell!r:.80}: pass a string or a list of strings")
        elif token_type == "quoted":
            elements.append(_parse_literal(token) if "\\" in token else token[1:-1])
        elif token_type == "scalars":
            elements += [_parse_literal(scalar) for scalar in token.split() if not re.fullmatch(NULL, scalar)]
        elif token_type == "text":
            elements += re.split(separator, _flatten_to_strings(token)[0])
    return None if closing_brackets else elements


def _parse_literal(token: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(token)
    return token.strip("'\"")


def _flatten_to_strings(cell: Any) -> list[str]:
    """Return the strings in `cell`: none if it is missing, several if it is a list. The float 3.0 becomes "3"."""
    if isinstance(cell, str):
        return [unicodedata.normalize("NFKC", cell)]
    if isinstance(cell, Mapping):
        raise InputTypeError(f"a cell contains a mapping, {cell!r}: pass a string or a list of strings")
    if isinstance(cell, Iterable) and not isinstance(cell, bytes):
        return [part for element in cell for part in _flatten_to_strings(element)]
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return [str(int(cell))]
    return [] if cell is None else [str(cell)]


def _count_terms(rows: list[list[str]] | list[set[str]], vocabulary: list[str]) -> CSRMatrix:
    """Count the occurrences of each term of `vocabulary` in each of `rows`. Other terms are ignored."""
    index_by_term = dict(zip(vocabulary, itertools.count()))
    columns = np.fromiter(map(index_by_term.get, itertools.chain.from_iterable(rows), itertools.repeat(-1)), np.int32)
    offsets = compute_offsets(np.fromiter(map(len, rows), np.int64))
    counts = CSRMatrix(offsets, columns, np.ones(len(columns)), len(vocabulary)).filter_entries(columns >= 0)
    return as_sparse("words", counts.to_scipy(), FLOAT64)


def concatenate_blocks(blocks: list[CSRMatrix], n_rows: int) -> CSRMatrix:
    """Concatenate the feature matrices `blocks` horizontally."""
    if not blocks:
        return CSRMatrix.from_dense(np.empty((n_rows, 0)))
    joined = blocks[0] if len(blocks) == 1 else stack_rows(*(block.transpose() for block in blocks)).transpose()
    return as_sparse("features", joined, FLOAT64)
