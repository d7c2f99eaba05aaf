"""The ``text_encoder`` parameter: a sentence-transformers model, or a scikit-learn transformer."""

import hashlib
import io
import os
import pickle
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from ..._utils import rules
from ..._utils.limits import MAX_VECTOR_LENGTH, allocate
from ..._utils.records import stored_as
from ..scaling._scalers import SklearnTransformer

TextEncoderLike = str | os.PathLike[str] | SklearnTransformer | None
TEXT_ENCODER = (
    rules.instance("the name or folder of a sentence-transformers model", str, os.PathLike)
    | rules.Rule(
        "a scikit-learn transformer",
        lambda v: not isinstance(v, type) and hasattr(v, "fit") and hasattr(v, "transform"),
    )
    | rules.NONE
)
_BATCH_TEXTS = 256
# A model is recognised by its vectors of these, to within this share of their length.
_PROBES, _TOLERANCE = ["The quick brown fox jumps over 13 lazy dogs.", "Zürich 東京"], 1e-3
# A process remembers vectors for this many encoders. Outside a fit, each keeps this many bytes.
_N_CACHES, _CACHED_BYTES = 8, 2**27
_Cache = OrderedDict[str, np.ndarray]
_caches: OrderedDict[Hashable, _Cache] = OrderedDict()
_lock = threading.RLock()


@dataclass(frozen=True)
class TextEncoder(ABC):
    """Turns strings into vectors. Equal encoders share a cache, so that neither the folds of a fit
    nor the candidates of a search encode a string again."""

    @abstractmethod
    def _encode_batch(self, texts: list[str]) -> np.ndarray: ...

    @abstractmethod
    def _identity(self) -> Hashable: ...

    @cached_property
    def _cache(self) -> _Cache:
        cache = _caches.pop(identity := self._identity(), _Cache())
        # A function can look the same and yet depend on a variable that has since changed.
        if (text := next(iter(cache), None)) is not None:
            is_current = _agree(self._encode_batch([text]), cache[text][None])
            cache = cache if is_current else _Cache()
        _caches[identity] = cache
        if len(_caches) > _N_CACHES:
            _caches.popitem(last=False)
        return cache

    def encode(
        self, texts: Sequence[str], *, is_fit: bool = False, verbose: bool = False
    ) -> np.ndarray:
        """float32 of shape (len(texts), d), for at least one text. The cache keeps all texts of a
        fit, however many there are."""
        with _lock:
            cache = self._cache
            n_before = len(cache)
            # Sorted, so that a batch needs little padding.
            new = sorted((text for text in dict.fromkeys(texts) if text not in cache), key=len)
            batches: Any = [new[i : i + _BATCH_TEXTS] for i in range(0, len(new), _BATCH_TEXTS)]
            if verbose and new:
                from tqdm.auto import tqdm

                batches = tqdm(batches, desc="skembed: text_encoder", unit="batch")
            for batch in batches:
                cache.update(zip(batch, map(np.copy, self._encode_batch(batch)), strict=True))
            vectors = allocate((len(texts), len(cache[texts[0]])), np.float32, None)
            for vector, text in zip(vectors, texts, strict=True):
                vector[:] = cache[text]
                cache.move_to_end(text)
            while not is_fit and len(cache) > max(_CACHED_BYTES // vectors[0].nbytes, n_before):
                cache.popitem(last=False)
        return vectors


def _agree(vectors: np.ndarray, expected: np.ndarray) -> bool:
    return vectors.shape == expected.shape and bool(
        np.linalg.norm(vectors - expected) <= _TOLERANCE * np.linalg.norm(expected)
    )


@lru_cache(2)
def _load(name: str, device: str | None, folder_times: tuple[int, ...]) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ModuleNotFoundError(
            f"text_encoder={name!r} needs sentence-transformers. Run `pip install skembed[text]`.",
            name="sentence_transformers",
        ) from error
    try:
        return SentenceTransformer(name, device=device, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"The model of text_encoder={name!r} cannot be loaded. Check its name or folder. On a "
            "machine without access to Hugging Face, copy the model to that folder or to the "
            f"Hugging Face cache (HF_HOME). The cause: {error!s:.300}"
        ) from error


def _loaded(name: str, device: str | None) -> Any:
    """The model, which is loaded anew if it is in a folder whose files have changed."""
    return _load(name, device, tuple(path.stat().st_mtime_ns for path in Path(name).glob("*")))


def _sentence_vectors(model: Any, texts: list[str]) -> np.ndarray:
    # A tokeniser refuses the lone surrogates that Python's strings can hold.
    valid = [text.encode(errors="replace").decode() for text in texts]
    return np.asarray(model.encode(valid, show_progress_bar=False), np.float32)


@stored_as("sentence_model")
class SentenceModel(TextEncoder):
    """A sentence-transformers model. Its weights are not stored, and load at the first use."""

    name: str
    # "cpu", or None for a GPU if there is one.
    device: str | None
    probe_vectors: np.ndarray

    @cached_property
    def _model(self) -> Any:
        model = _loaded(self.name, self.device)
        if not _agree(_sentence_vectors(model, _PROBES), self.probe_vectors):
            raise ValueError(
                f"The model of text_encoder={self.name!r} gives other vectors than it did at fit, "
                "so the answers would be wrong. Restore that version of the model, or fit again."
            )
        return model

    def _encode_batch(self, texts: list[str]) -> np.ndarray:
        return _sentence_vectors(self._model, texts)

    def _identity(self) -> Hashable:
        return self.name


class _IdentityPickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        """Lambdas cannot be pickled, and a function that is defined anew keeps its name."""
        return id(value) if isinstance(value, FunctionType | type) else None


@stored_as("text_transformer")
class TextTransformer(TextEncoder):
    """A fitted scikit-learn transformer, which takes a Series of strings."""

    transformer: SklearnTransformer

    def _encode_batch(self, texts: list[str]) -> np.ndarray:
        output: Any = self.transformer.transform(pd.Series(texts, name="text"))
        shape = np.shape(output)
        if len(shape) != 2 or shape[0] != len(texts) or not 0 < shape[1] <= MAX_VECTOR_LENGTH:
            raise ValueError(
                f"text_encoder must give each string a vector of at most {MAX_VECTOR_LENGTH:,} "
                f"numbers, but gave shape {shape} for {len(texts)} strings. If it is too wide, "
                "follow it by TruncatedSVD in a pipeline."
            )
        vectors = np.asarray(output.toarray() if sparse.issparse(output) else output, np.float32)
        for i in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
            raise ValueError(
                f"text_encoder gave NaN or infinity for the text {texts[i]!r:.60}. Let it give "
                "zeros for a text that it cannot encode."
            )
        return vectors

    def _identity(self) -> Hashable:
        try:
            _IdentityPickler(buffer := io.BytesIO()).dump(self.transformer)
        except (TypeError, pickle.PicklingError):
            return object()  # It shares its cache with no other.
        return hashlib.sha256(buffer.getbuffer()).digest()


def fit_text_encoder(
    given: str | os.PathLike[str] | SklearnTransformer, texts: Sequence[str], device: str
) -> TextEncoder:
    """The encoder for a column's distinct ``texts``. ``device`` is the estimator's parameter."""
    if isinstance(given, str | os.PathLike):
        name, own = os.fspath(given), "cpu" if device == "cpu" else None
        return SentenceModel(name, own, _sentence_vectors(_loaded(name, own), _PROBES))
    transformer = clone(given, safe=False)
    transformer.fit(pd.Series(texts, name="text"))
    return TextTransformer(transformer)
