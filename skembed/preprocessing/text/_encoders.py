"""The ``text_encoder`` parameter: a sentence-transformers model, or a scikit-learn transformer."""

import hashlib
import io
import json
import os
import pickle
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from ..._utils import rules
from ..._utils.limits import MAX_VECTOR_LENGTH, allocate
from ..._utils.optional import working_device
from ..._utils.records import stored_as
from ..scaling._scalers import SklearnTransformer

TextEncoderLike = str | os.PathLike[str] | SklearnTransformer | None
_MODEL = rules.instance("the name or folder of a sentence-transformers model", str, os.PathLike)
TEXT_ENCODER = _MODEL | rules.TRANSFORMER | rules.NONE
_BATCH_TEXTS = 256
# A model is recognised by its vectors of these, to within this share of their length.
_PROBES, _TOLERANCE = ["The quick brown fox jumps over 13 lazy dogs.", "Zürich 東京"], 1e-3
# A process remembers so many bytes of vectors, of all encoders together. An entry takes some more
# than its numbers.
_CACHED_BYTES, _ENTRY_BYTES = 2**27, 256
# A tokeniser cannot serve two threads at once.
_model_lock = threading.Lock()


class _Cache:
    """The vectors that were used last, each under a digest of its encoder and its text."""

    def __init__(self) -> None:
        self.vectors = OrderedDict[bytes, np.ndarray]()
        self._n_bytes, self._lock = 0, threading.Lock()

    def keep(self, key: bytes, vector: np.ndarray) -> None:
        with self._lock:
            if self.vectors.pop(key, None) is None:
                self._n_bytes += vector.nbytes + _ENTRY_BYTES
            self.vectors[key] = vector
            while self._n_bytes > _CACHED_BYTES:
                self._n_bytes -= self.vectors.popitem(last=False)[1].nbytes + _ENTRY_BYTES


_cache = _Cache()


@dataclass(frozen=True)
class TextEncoder(ABC):
    """Turns strings into vectors. Equal encoders share a cache, so that neither the folds of a fit
    nor the candidates of a search encode a string again."""

    @abstractmethod
    def _encode_batch(self, texts: list[str]) -> np.ndarray: ...

    @cached_property
    def _identity(self) -> bytes:
        """What only encoders that give the same vectors share."""
        raise NotImplementedError

    def encode(self, texts: Sequence[str], *, verbose: bool = False) -> np.ndarray:
        """float32 of shape (len(texts), d), for at least one text."""
        digest = partial(hashlib.blake2b, digest_size=16, key=self._identity)
        keys = {text: digest(text.encode(errors="surrogatepass")).digest() for text in texts}
        found: dict[str, Any] = {text: _cache.vectors.get(key) for text, key in keys.items()}
        # Sorted, so that a batch needs little padding.
        new = sorted((text for text, vector in found.items() if vector is None), key=len)
        starts: Any = range(0, len(new), _BATCH_TEXTS)
        if verbose and new:
            from tqdm.auto import tqdm

            starts = tqdm(starts, desc="skembed: text_encoder", unit="batch")
        for start in starts:
            batch = new[start : start + _BATCH_TEXTS]
            found |= zip(batch, map(np.copy, self._encode_batch(batch)), strict=True)
        for text, key in keys.items():
            _cache.keep(key, found[text])
        vectors = allocate((len(texts), len(found[texts[0]])), np.float32, None)
        return np.stack([found[text] for text in texts], out=vectors)


def _agree(vectors: np.ndarray, expected: np.ndarray) -> bool:
    limit = _TOLERANCE * np.linalg.norm(expected)
    return vectors.shape == expected.shape and bool(np.linalg.norm(vectors - expected) <= limit)


@lru_cache(2)
def _load(name: str, device: str, folder_times: tuple[int, ...]) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ModuleNotFoundError(
            f"text_encoder={name!r} needs sentence-transformers. Run `pip install skembed[text]`.",
            name="sentence_transformers",
        ) from error
    # Before version 6, sentence-transformers would import a folder's own modules.
    listing = Path(name, "modules.json")
    for module in json.loads(listing.read_bytes()) if listing.exists() else ():
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"text_encoder={name!r} needs code of its own, which is never run.")
    try:
        device = working_device(device)
        return SentenceTransformer(name, device=device, trust_remote_code=False).float()
    except (OSError, ValueError) as error:
        raise OSError(
            f"The model of text_encoder={name!r} cannot be loaded. Check its name or folder. On a "
            "machine without access to Hugging Face, copy the model to that folder or to the "
            f"Hugging Face cache (HF_HOME). The cause: {error!s:.300}"
        ) from error


def _loaded(name: str, device: str | None) -> Any:
    """The model, which is loaded anew if it is in a folder whose files have changed."""
    times = tuple(path.stat().st_mtime_ns for path in Path(name).glob("*"))
    return _load(name, device or "auto", times)


def _sentence_vectors(model: Any, texts: list[str]) -> np.ndarray:
    # A tokeniser refuses the lone surrogates that Python's strings can hold.
    valid = [text.encode(errors="replace").decode() for text in texts]
    # A new thread has no autocast of the caller's, and no pool of threads that a fork has lost.
    with _model_lock, ThreadPoolExecutor(1) as thread:
        vectors = thread.submit(model.encode, valid, show_progress_bar=False).result()
    return np.asarray(vectors, np.float32)


@stored_as("sentence_model")
class SentenceModel(TextEncoder):
    """A sentence-transformers model. Its weights are not stored, and load at the first use."""

    name: str
    # The estimator's parameter. On a machine that lacks this device, the model runs on the CPU.
    device: str | None
    probe_vectors: np.ndarray
    # These two are None if the fit did not record them. A folder has no revision.
    max_seq_length: int | None = None
    revision: str | None = None

    @cached_property
    def _model(self) -> Any:
        model = _loaded(self.name, self.device)
        is_cut_alike = self.max_seq_length in (None, model.max_seq_length)
        if not (is_cut_alike and _agree(_sentence_vectors(model, _PROBES), self.probe_vectors)):
            raise ValueError(
                f"The model of text_encoder={self.name!r} gives other vectors than it did at fit, "
                f"so the answers would be wrong. Restore that version (revision={self.revision}, "
                f"max_seq_length={self.max_seq_length}), or fit again."
            )
        return model

    def _encode_batch(self, texts: list[str]) -> np.ndarray:
        return _sentence_vectors(self._model, texts)

    @cached_property
    def _identity(self) -> bytes:
        label = f"{self.name} {self.max_seq_length}".encode()
        return hashlib.sha256(label + self.probe_vectors.tobytes()).digest()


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

    @cached_property
    def _identity(self) -> bytes:
        # A function can look the same and yet depend on a variable that has since changed.
        probes = self.transformer.transform(pd.Series(_PROBES, name="text"))
        try:
            _IdentityPickler(buffer := io.BytesIO()).dump((self.transformer, probes))
        except (TypeError, pickle.PicklingError):
            return os.urandom(32)  # It shares its vectors with no other.
        return hashlib.sha256(buffer.getbuffer()).digest()


def fit_text_encoder(
    given: str | os.PathLike[str] | SklearnTransformer, texts: Sequence[str], device: str
) -> TextEncoder:
    """The encoder for a column's distinct ``texts``. ``device`` is the estimator's parameter."""
    if isinstance(given, str | os.PathLike):
        # With "./" in front, a folder is never taken for a name on the hub.
        name = os.path.join(".", given) if Path(given).is_dir() else os.fspath(given)
        model = _loaded(name, device)
        version = model.max_seq_length, model.model_card_data.base_model_revision
        return SentenceModel(name, device, _sentence_vectors(model, _PROBES), *version)
    transformer = clone(given, safe=False)
    transformer.fit(pd.Series(texts, name="text"))
    return TextTransformer(transformer)
