"""The operations that arithmetic is written in, so that NumPy, torch and ONNX share one copy."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .optional import kernels_for

# For annotations, in the modules that must load without torch.
if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any

Array = TypeVar("Array", np.ndarray, Tensor)

ACTIVATIONS = ("identity", "relu", "tanh", "softplus", "hardtanh", "tanhshrink")
NORM_EPSILON = 1e-5
_FEW_ROWS = 32


class Ops(Generic[Array]):
    """The array operations of one back end: an Array API namespace, ``xp``, and further steps.

    The methods here are written in that namespace, and a back end may replace them with its own
    kernels. Code that is to be exported never asks for the number of rows: it reshapes with -1.
    """

    xp: ModuleType
    is_training = False
    # Whether a piecewise embedding of few bins is quicker as a matrix product than by lookup.
    builds_ramps = False

    def constant(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array)

    def cast(self, x: Array, dtype: DTypeLike) -> Array:
        return self.xp.astype(x, getattr(self.xp, np.dtype(dtype).name))

    def concat(self, parts: Sequence[Array], axis: int) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=axis)

    def stack(self, parts: Sequence[Array]) -> Array:
        """Join arrays along a new first axis."""
        return parts[0][None, ...] if len(parts) == 1 else self.xp.stack(parts)

    def permute(self, x: Array, *axes: int) -> Array:
        return self.xp.permute_dims(x, axes)

    def reshape(self, x: Array, *shape: int) -> Array:
        return self.xp.reshape(x, shape)

    def contiguous(self, x: Array) -> Array:
        return x

    def take(self, x: Array, indices: Array, axis: int = 0) -> Array:
        """Entries along an axis, by a vector of indices that are in range."""
        return self.xp.take(x, indices, axis=axis)

    def bag_sums(self, table: Array, tokens: Array) -> Array:
        """For each row of ``tokens``, the sum of their rows of ``table``. Token 0 adds nothing."""
        raise NotImplementedError

    def cumsum(self, x: Array, axis: int) -> Array:
        return self.xp.cumulative_sum(x, axis=axis)

    def take_along_rows(self, x: Array, indices: Array) -> Array:
        """For ``x`` of shape (k, m) and ``indices`` of shape (k, n), ``x[i, indices[i, j]]``."""
        n_lists, length = x.shape
        flat = self.reshape(indices + self.constant(np.arange(n_lists)[:, None] * length), -1)
        return self.reshape(self.take(self.reshape(x, -1), flat), n_lists, -1)

    def count_at_most(self, rising: Array, values: Array) -> Array:
        """For sorted rows (k, m) and ``values`` (k, n), how many entries of row i are at most
        ``values[i, j]``."""
        length = rising.shape[1]
        counts = self.xp.zeros_like(values, dtype=self.xp.int64)
        for level in reversed(range(length.bit_length())):
            tried = self.clip(counts + (1 << level), 0, length)
            counts = self.xp.where(self.take_along_rows(rising, tried - 1) <= values, tried, counts)
        return counts

    def find(self, rising: np.ndarray, values: Array) -> tuple[Array, Array]:
        """For each of some values, an index into the sorted array ``rising``, and whether the value
        is there."""
        keys = self.constant(rising)
        count = self.count_at_most(keys[None, :], values[None, :])[0, :]
        position = self.clip(count - 1, 0, len(rising))
        return position, self.take(keys, position) == values

    def gaps(self, x: Array) -> Array | None:
        """A mask of the NaNs in ``x``. A back end may return None if there are none."""
        return self.xp.isnan(x)

    def fill(self, x: Array, where: Array | None, value: float) -> Array:
        return x if where is None else self.xp.where(where, value, x)

    def swap_vectors(self, cells: Array, where: Array, vectors: Array) -> Array:
        """In ``cells`` of shape (n_rows, n_columns, d), replace the marked cells by their column's
        entry of ``vectors``. It may overwrite ``cells``."""
        return self.xp.where(where[..., None], vectors, cells)

    def clip(self, x: Array, low: float, high: float) -> Array:
        """Clip ``x``, which may be overwritten. NaN stays NaN."""
        return self.xp.where(x < low, low, self.xp.where(x > high, high, x))

    def signed_log1p(self, x: Array) -> Array:
        size = self.xp.abs(x)
        above = size + 1
        # The ratio undoes the rounding of the sum.
        logs = self.xp.where(above == 1, size, self.xp.log(above) * (size / (above - 1)))
        return self.xp.where(x < 0, -logs, logs)

    def add_product(self, base: Array, a: Array, b: Array) -> Array:
        return base + a * b

    def pair_lookup(self, first: Array, second: Array) -> Callable[[Array], Sequence[Array]]:
        """A function that looks up the same vectors in two tables of shape (k, m, d), by flat
        indices."""
        tables = self.reshape(first, -1, first.shape[2]), self.reshape(second, -1, first.shape[2])
        return lambda rows: (self.take(tables[0], rows), self.take(tables[1], rows))

    def ramp_sums(
        self, ends: Array, rises: Array, slopes: Array | None, first_row: Array
    ) -> Callable[[Array, Array, Array], Array]:
        """The piecewise-linear embedding, as a function of values, bins and fractions of shape
        (n_rows, k).

        The tables have shape (k, n_bins, d). A cell gives end + rise * (fraction - 1) + slope *
        value.
        """
        look_up = self.pair_lookup(ends, rises)

        def sums(x: Array, bins: Array, fractions: Array) -> Array:
            end, rise = look_up(self.reshape(bins + first_row, -1))
            total = self.add_product(end, rise, self.reshape(fractions - 1, -1, 1))
            del end, rise  # so that the next step finds their memory in the cache
            total = self.reshape(total, -1, ends.shape[0], ends.shape[2])
            return total if slopes is None else self.add_product(total, slopes, x[..., None])

        return sums

    def ramp_product(self, matrices: Array, x: Array, bins: Array, fractions: Array) -> Array:
        """The piecewise-linear embedding as a matrix product, in a back end that ``builds_ramps``.

        ``matrices`` has shape (k, n_bins + 3, d). Its rows are for the ramps, then the bias, the
        vector of a gap, and the slope.
        """
        raise NotImplementedError

    def waves(self, x: Array, rates: Array) -> tuple[Array, Array]:
        """For ``x`` (k, n) and ``rates`` (k, m), the cosines and sines of their products, as (k, n,
        m)."""
        angles = x[..., None] * rates[:, None, :]
        return self.xp.cos(angles), self.xp.sin(angles)

    def wave_product(
        self, x: Array, rates: Array, for_cosines: Array, for_sines: Array, bias: Array
    ) -> Array:
        """An affine map of the ``waves``, by two stacks of matrices of shape (k, m, d).

        Two products spare joining the cosines to the sines, which are the largest arrays here.
        """
        cosines, sines = self.waves(x, rates)
        return self.affine(sines, for_sines, self.affine(cosines, for_cosines, bias))

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def affine(self, x: Array, weight: Array, bias: Array) -> Array:
        """``x @ weight + bias``, where ``weight`` may be a stack of matrices."""
        product = self.matmul(x, weight)
        product += bias
        return product

    def activate(self, x: Array, name: str) -> Array:
        """Apply the activation of this name to ``x``, which may be overwritten."""
        if name == "relu":
            return self.clip(x, 0, math.inf)
        if name == "hardtanh":
            return self.clip(x, -1, 1)
        if name == "softplus":
            rest = self.xp.log(1 + self.xp.exp(-self.xp.abs(x)))
            return self.clip(x, 0, math.inf) + rest
        if name == "identity":
            return x
        return self.xp.tanh(x) if name == "tanh" else x - self.xp.tanh(x)

    def join_parts(self, parts: Sequence[Array], shapes: Sequence[tuple[int, int]]) -> Array:
        """Join parts of shape (n_folds, n_rows, *shape) into one of (n_folds, n_rows, width)."""
        pairs = zip(parts, shapes, strict=True)
        return self.concat([self.reshape(x, x.shape[0], -1, n * d) for x, (n, d) in pairs], -1)

    def for_members(self, x: Array, scales: Array) -> Array:
        """Multiply ``x`` (n_folds, n_rows, d) by each member's ``scales`` (n_folds, n_members, d),
        giving (n_folds, n_members, n_rows, d)."""
        return x[:, None, :, :] * scales[:, :, None, :]

    def for_affine(self, x: Array) -> Array:
        """``x`` (n_folds, n_members, n_rows, d) as ``affine`` takes it, with a matrix for each
        fold: the members' rows one below the other."""
        return self.reshape(x, x.shape[0], -1, x.shape[3])

    def hidden_layer(
        self, weight: Array, bias: Array, dropout: float, site: str
    ) -> Callable[[Array], Array]:
        """relu(x @ weight + bias), times the share of it that training's ``dropout`` keeps."""
        weight, bias = weight * (1 - dropout), bias * (1 - dropout)
        return lambda x: self.activate(self.affine(x, weight, bias), "relu")

    def rsqrt(self, x: Array) -> Array:
        return 1 / self.xp.sqrt(x)

    def softmax(self, x: Array) -> Array:
        powers = self.xp.exp(x - self.xp.max(x, axis=-1, keepdims=True))
        return powers / self.xp.sum(powers, axis=-1, keepdims=True)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        centred = x - self.xp.mean(x, axis=-1, keepdims=True)
        variance = self.xp.mean(centred * centred, axis=-1, keepdims=True)
        return centred * self.rsqrt(variance + NORM_EPSILON) * weight + bias

    def attend(self, queries: Array, keys: Array, values: Array) -> Array:
        """Scaled dot-product attention on (n_rows, n_heads, n_tokens, d_head)."""
        scores = self.matmul(queries * queries.shape[-1] ** -0.5, self.permute(keys, 0, 1, 3, 2))
        return self.matmul(self.softmax(scores), values)

    def dropout(self, x: Array, rate: float, site: str) -> Array:
        """In training, drop entries by the random stream that is named ``site``."""
        return x

    def track(self, statistic: Array, value: Array, momentum: float) -> None:
        """In training, move a running statistic towards ``value``."""


def token_counts(tokens: np.ndarray, n_tokens: int, lowest: int) -> sparse.csr_array:
    """How often each row has each token from the ``lowest`` up. Tags come counted already."""
    if sparse.issparse(tokens):
        return tokens
    is_counted = tokens >= lowest
    counted, starts = tokens[is_counted], np.r_[0, is_counted.sum(axis=1).cumsum()]
    ones = np.ones(len(counted), np.float32)
    return sparse.csr_array((ones, counted, starts), (len(tokens), n_tokens))


class NumpyOps(Ops[np.ndarray]):
    xp = np

    def constant(self, array: np.ndarray) -> np.ndarray:
        return array

    def cast(self, x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        return x.astype(dtype, copy=False)

    def concat(self, parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)

    def permute(self, x: np.ndarray, *axes: int) -> np.ndarray:
        return x.transpose(axes)

    def reshape(self, x: np.ndarray, *shape: int) -> np.ndarray:
        return x.reshape(shape)

    def contiguous(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(x)

    def take(self, x: np.ndarray, indices: np.ndarray, axis: int = 0) -> np.ndarray:
        return x.take(indices, axis, mode="clip")

    def bag_sums(self, table: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(token_counts(tokens, len(table), 1) @ table)

    def cumsum(self, x: np.ndarray, axis: int) -> np.ndarray:
        return x.cumsum(axis)

    def take_along_rows(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, indices, 1)

    def count_at_most(self, rising: np.ndarray, values: np.ndarray) -> np.ndarray:
        pairs = zip(rising, values, strict=True)
        return np.array([row.searchsorted(v, "right") for row, v in pairs])

    def gaps(self, x: np.ndarray) -> np.ndarray | None:
        missing = np.isnan(x)
        return missing if missing.any() else None

    def clip(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        return x.clip(low, high, out=x)

    def signed_log1p(self, x: np.ndarray) -> np.ndarray:
        if x.dtype == np.float64 and (kernels := kernels_for(x.size)):
            order: Any = "F" if x.flags.f_contiguous else "C"
            return kernels.signed_log1p(x.ravel(order)).reshape(x.shape, order=order)
        logs = np.abs(x)
        return np.copysign(np.log1p(logs, out=logs), x, out=logs)

    def swap_vectors(self, cells: np.ndarray, where: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        rows, columns = where.nonzero()
        cells[rows, columns] = vectors[columns]
        return cells

    def add_product(self, base: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if b.shape[-1] > 1 or b.ndim < a.ndim or len(b) <= _FEW_ROWS:
            return base + a * b
        # NumPy is slow to broadcast along a short last axis, so matrix products spread b out.
        n_rows, d = len(b), a.shape[-1]
        product = np.empty((*b.shape[:-1], d), b.dtype)
        if b.ndim > a.ndim == 2 and (size := math.gcd(len(a), 8)) > 1:
            # A few columns at a time, by a block-diagonal matrix.
            blocks = np.eye(size, dtype=a.dtype)[..., None] * a.reshape(-1, size, 1, d)
            by_block = product.reshape(n_rows, -1, size * d).swapaxes(0, 1)
            factors = b.reshape(n_rows, -1, size).swapaxes(0, 1)
            np.matmul(factors, blocks.reshape(-1, size, size * d), out=by_block)
        else:
            np.dot(b.reshape(-1, 1), np.ones((1, d), b.dtype), out=product.reshape(-1, d))
            product *= a
        product += base
        return product

    def ramp_sums(
        self, ends: np.ndarray, rises: np.ndarray, slopes: np.ndarray | None, first_row: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
        plain = super().ramp_sums(ends, rises, slopes, first_row)
        tables = ends, rises, np.zeros_like(ends[:, 0]) if slopes is None else slopes

        def sums(x: np.ndarray, bins: np.ndarray, fractions: np.ndarray) -> np.ndarray:
            kernels = kernels_for(x.size * ends.shape[2] // 16)
            if kernels:
                return kernels.ramp_sums(*tables, x, bins, fractions)
            return plain(x, bins, fractions)

        return sums

    def join_parts(
        self, parts: Sequence[np.ndarray], shapes: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        if parts[0].shape[1] <= _FEW_ROWS:
            return super().join_parts(parts, shapes)
        joined = np.empty((*parts[0].shape[:2], sum(n * d for n, d in shapes)), np.float32)
        start = 0
        for part, (n, d) in zip(parts, shapes, strict=True):
            own = joined[..., start : (start := start + n * d)].reshape(part.shape)
            # NumPy is slow to copy along a short last axis, so each vector moves as one item.
            is_dense = part.dtype == joined.dtype and part.strides[-1] == part.itemsize
            vector = np.dtype((np.void, d * part.itemsize))
            target, source = (own.view(vector), part.view(vector)) if is_dense else (own, part)
            target[...] = source
        return joined

    def waves(self, x: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kernels = kernels_for(x.size * rates.shape[1] // 8)
        return kernels.waves(x, rates) if kernels else super().waves(x, rates)

    def for_affine(self, x: np.ndarray) -> np.ndarray:
        # The members keep their axis, so that affine can tell how many rows there are.
        return x

    def affine(self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        # The matrices of a stack go along the first axis of x, or else all take the same x.
        n = weight.ndim - 2
        x = x[None] if x.ndim < weight.ndim else x
        rows = x.reshape(*x.shape[:n], math.prod(x.shape[n:-1]), x.shape[-1])
        if max(x.shape[n:-1]) <= _FEW_ROWS:
            # BLAS rounds a row by its place in the matrix. Alone, it always gets the same answer.
            alone = np.ascontiguousarray(rows)[..., None, :]
            product = (alone @ weight[..., None, :, :])[..., 0, :]
        else:
            product = rows @ weight
        product += bias
        return product.reshape(*product.shape[:n], *x.shape[n:-1], weight.shape[-1])


NUMPY = NumpyOps()
