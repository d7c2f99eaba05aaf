"""The losses of numerical targets, each on a scale of the target's own."""

import math
import operator
from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._data.chunks import Chunk, ChunkSource
from .._data.encoded import Rows
from .._data.target import REGRESSION, StandardScores, target_of
from .._table import Target, read_target
from .._table.numbers import NumberFormat
from .._utils import rules
from .._utils.messages import warn
from .._utils.ops import NUMPY, Array, Ops, Tensor
from .._utils.records import stored_as
from .base import MeanLoss, Supervised, Task
from .outliers import TailCompression, TotalCorrection, find_outliers, fit_tail_compression

# Under a log link, a prediction stays within e to this power of the mean.
_MAX_LOG = 30.0


@stored_as("squared_error")
class SquaredError(Supervised):
    """Squared error on the standardised target. The other regression losses extend it."""

    coding: StandardScores = field(default_factory=lambda: StandardScores(np.empty(0), np.empty(0)))
    # None if the target has no outliers.
    tails: TailCompression | None = None
    # How each target's text was read at fit, such as "$4,738". Empty in an older model.
    number_formats: list[NumberFormat | None] = field(default_factory=list)
    # None until a regressor has been trained, and in a model that was stored without it.
    correction: TotalCorrection | None = field(default=None, kw_only=True)
    name = REGRESSION
    # Whether it predicts the mean, which outliers move and whose total is corrected.
    is_mean: ClassVar[bool] = True
    loss_name = "standardised squared error"

    @property
    def n_outputs(self) -> int:
        return len(self.coding.mean)

    def continues(self, other: Task) -> bool:
        return type(other) is type(self) and other.n_outputs == self.n_outputs

    def _outliers(self, rows: ChunkSource) -> tuple[Self, np.ndarray, np.ndarray]:
        """The task with the targets' formats, the targets, and a mask of their outliers. Those get
        a warning if the loss is for the mean."""
        targets = rows.reduce(lambda chunk: [target_of(chunk)], operator.add)
        values = np.concatenate([some.values for some in targets])
        target = replace(read_target(values, len(values)), names=targets[0].names)
        target.warn_of_doubtful_marks()
        numbers = target.numbers()
        is_outlier = np.transpose([find_outliers(column) for column in numbers.T])
        for j in np.flatnonzero(is_outlier.any(axis=0))[:1] if self.is_mean else ():
            far, others = numbers[is_outlier[:, j], j], numbers[~is_outlier[:, j], j]
            warn(
                f"The target {targets[0].names[j]!r} has {len(far)} outlier(s), such as "
                f"{far[0]:.10g}, where all other rows lie between {others.min():.4g} and "
                f"{others.max():.4g}. If they are mistakes, correct or drop those rows, or use "
                "loss='absolute_error'. As it is, they count towards the mean that is predicted."
            )
        return replace(self, number_formats=target.number_formats), numbers, is_outlier

    def for_table(self, rows: ChunkSource) -> Self:
        task, numbers, is_outlier = self._outliers(rows)
        tails = fit_tail_compression(numbers, is_outlier) if is_outlier.any() else None
        return replace(task, tails=tails)

    def as_at_fit(self, target: Target) -> Target:
        """The target with the formats of the fit, since a few rows alone may read otherwise."""
        is_written = any(self.number_formats) and len(self.number_formats) == len(target.names)
        return replace(target, number_formats=self.number_formats) if is_written else target

    def numbers(self, chunk: Chunk) -> np.ndarray:
        """A chunk's targets in their own units, of shape (n_rows, n_targets)."""
        return self.as_at_fit(target_of(chunk)).numbers()

    def _compressed(self, target: Target) -> Target:
        """The target with any outliers drawn in, by ``tails``."""
        target = self.as_at_fit(target)
        if self.tails is None or len(target.names) != len(self.tails.unit):
            return target
        return replace(target, values=self.tails.compress(target.numbers()))

    def _decode(self, ops: Ops[Array], scores: Array) -> Array:
        values = self.coding.decode(ops, scores)
        return values if self.tails is None else self.tails.expand(ops, values)

    def fitted_on(self, training: ChunkSource) -> Self:
        return replace(self, coding=StandardScores.fit(training, self._compressed))

    def encode(self, chunk: Chunk) -> np.ndarray:
        scores = self.coding.encode(self._compressed(target_of(chunk)))
        return scores.clip(-1e15, 1e15).astype(np.float32)

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return self.coding.encode(self._compressed(target_of(chunk)))

    def level_values_of(self, predictions: np.ndarray) -> np.ndarray | None:
        return self._scores(predictions) if self.is_mean else None

    def _scores(self, predictions: np.ndarray) -> np.ndarray:
        values = predictions if self.tails is None else self.tails.compress(predictions)
        return np.asarray((values - self.coding.mean) / self.coding.scale)

    def outputs_of(self, predictions: np.ndarray) -> np.ndarray:
        scores = self._scores(predictions)
        return np.log(scores.clip(1e-30)) if self.has_log_link else scores

    def level_zeros(self) -> list[float]:
        zeros = np.zeros(len(self.coding.mean))
        zeros = zeros if self.tails is None else self.tails.compress(zeros)
        return ((zeros - self.coding.mean) / self.coding.scale).tolist()

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).square().mean(dim=(0, 2))

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        means = self._means(ops, outputs)
        return self.correction.apply(ops, means) if self.correction else means

    def _means(self, ops: Ops[Array], outputs: Array) -> Array:
        return self._decode(ops, ops.cast(ops.xp.mean(outputs, axis=0), np.float64))

    def for_refit(self, new: Task) -> Self:
        return replace(self, correction=None)


@stored_as("absolute_error")
class AbsoluteError(SquaredError):
    """Absolute error, whose best prediction is the median."""

    loss_name = "scaled absolute error"
    is_mean = False

    def fitted_on(self, training: ChunkSource) -> Self:
        """Scale the target by its mean absolute deviation, which a long tail does not inflate."""
        usual = StandardScores.fit(training, self._compressed)

        def summarise(chunk: Chunk) -> np.ndarray:
            sizes = np.abs(usual.encode(self._compressed(target_of(chunk))))
            return np.stack([sizes, np.ones_like(sizes)]).sum(axis=1)

        total, count = training.reduce(summarise, lambda a, b: a + b)
        scale = usual.scale * np.where(total > 0, total / count, 1)
        return replace(self, coding=StandardScores(usual.mean, scale))

    def loss_per_nat(self, mean_loss: MeanLoss) -> MeanLoss | float:
        return mean_loss + 1e-30

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).abs().mean(dim=(0, 2))


@stored_as("quantile")
class Pinball(AbsoluteError):
    """The pinball loss, for one quantile of each target, or a list of quantiles of a single
    target."""

    quantile: float | list[float] = 0.5
    shifts: np.ndarray | None = None
    # Whether a list's shifts are shares of the distance between its outer quantiles.
    has_relative_shifts: bool = True
    loss_name = "scaled pinball loss"

    @property
    def n_outputs(self) -> int:
        return len(self.quantile) if isinstance(self.quantile, list) else super().n_outputs

    @cached_property
    def _rising(self) -> list[float]:
        return sorted(self.quantile) if isinstance(self.quantile, list) else [self.quantile]

    def continues(self, other: Task) -> bool:
        return super().continues(other) and vars(other)["quantile"] == self.quantile

    def fitted_on(self, training: ChunkSource) -> Self:
        fitted = super().fitted_on(training)
        if isinstance(self.quantile, list) and len(fitted.coding.mean) > 1:
            raise ValueError(
                f"quantile={self.quantile} is a list, which needs a single target, but y has "
                f"{len(fitted.coding.mean)} columns. Fit one estimator for each."
            )
        return fitted

    def for_monotonic(self) -> Self:
        return replace(self, has_relative_shifts=False)

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return np.tile(super().level_values(chunk), len(self._rising))

    def level_zeros(self) -> list[float]:
        return super().level_zeros() * len(self._rising)

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        errors = target - outputs
        # By plain numbers, since a tensor of them would have to be sent to the device.
        parts = zip(self._rising, errors.chunk(len(self._rising), dim=2), strict=True)
        leaning = sum((quantile - 0.5) * part.mean(dim=(0, 2)) for quantile, part in parts)
        return errors.abs().mean(dim=(0, 2)) / 2 + leaning / len(self._rising)

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        joint = outputs.mean(dim=0, keepdim=True)
        return self.member_loss(joint.sort().values if self._rising[1:] else joint, target)

    def _rising_outputs(self, ops: Ops[Array], outputs: Array) -> tuple[Array, Array]:
        """The members' mean, and the unit in which it is shifted."""
        joint = ops.cast(ops.xp.mean(outputs, axis=0), np.float64)
        if not self._rising[1:]:
            return joint, ops.xp.ones_like(joint)
        # Sorted, quantiles cannot cross, and their loss can only fall (Chernozhukov et al., 2010).
        joint = ops.xp.sort(joint, axis=1)
        if not self.has_relative_shifts:
            return joint, ops.xp.ones_like(joint[:, :1])
        return joint, joint[:, self.n_outputs - 1 :] - joint[:, :1]

    def calibrated(self, outputs: Callable[[], np.ndarray], held: Rows) -> Self:
        """Shift each quantile to cover its share of the ``held`` rows, since dropout's noise makes
        the learned ones too wide."""
        joint, unit = self._rising_outputs(NUMPY, outputs())
        errors = (held.target - joint) / np.maximum(unit, 1e-9)
        weights = np.ones(held.n_rows) if held.weights is None else held.weights
        shifts = []
        for error, level in zip(errors.T, np.resize(self._rising, self.n_outputs), strict=True):
            order = np.argsort(error)
            below = np.cumsum(weights[order]) / weights.sum()
            # Only as far as chance cannot explain.
            doubt = math.sqrt(level * (1 - level) / held.n_rows)
            found = np.average(error < 0, weights=weights)
            aim = np.clip(found, level - doubt, level + doubt)
            shifts.append(0.0 if aim == found else error[order[below[:-1].searchsorted(aim)]])
        return replace(self, shifts=np.array(shifts).clip(-1, 1))

    def for_refit(self, new: Task) -> Self:
        return replace(self, shifts=None)

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        joint, unit = self._rising_outputs(ops, outputs)
        shifted = joint if self.shifts is None else joint + unit * ops.constant(self.shifts)
        predictions = self._decode(ops, shifted)
        if not self._rising[1:]:
            return predictions
        ranks = np.searchsorted(self._rising, self.quantile).astype(np.int64)
        return ops.take(ops.xp.sort(predictions, axis=1), ops.constant(np.asarray(ranks)), 1)

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        return predictions if isinstance(self.quantile, list) else super().decide(ops, predictions)


@stored_as("poisson")
class Poisson(SquaredError):
    """The Poisson deviance. The outputs are the logarithm of the target divided by its mean."""

    loss_name = "scaled Poisson deviance"
    takes_zeros: ClassVar[bool] = True
    # The variance grows as this power of the mean.
    power = 1.0
    has_log_link = True

    def check(self, data: ChunkSource) -> None:
        loss = next(f"loss={name!r}" for name, kind in LOSSES.items() if kind is type(self))
        why = f"{loss} needs y >= 0. Correct or drop that row, or use 'squared_error'."
        if not self.takes_zeros:
            why = f"{loss} needs y > 0. Correct or drop that row; 'poisson' takes zeros."

        def has_positive(chunk: Chunk) -> np.ndarray:
            y, counts = self.numbers(chunk), chunk.row_weights()[:, None] > 0
            for i, j in np.argwhere((y < 0 if self.takes_zeros else y <= 0) & counts):
                raise ValueError(
                    f"The target {target_of(chunk).names[j]!r} holds {y[i, j]:g} in row "
                    f"{chunk.positions[i]}, counted from 0, but {why}"
                )
            return np.asarray(((y > 0) & counts).any(axis=0))

        if not data.reduce(has_positive, operator.or_).all():
            raise ValueError(f"{loss} needs some y > 0, but a target is 0 in every row.")

    def for_table(self, rows: ChunkSource) -> Self:
        """Warn of outliers. The outputs are logarithms already, so nothing is compressed."""
        return self._outliers(rows)[0]

    def fitted_on(self, training: ChunkSource) -> Self:
        mean = StandardScores.fit(training, self.as_at_fit).mean
        return replace(self, coding=StandardScores(0 * mean, np.where(mean > 0, mean, 1)))

    def _deviance(self, logs: Tensor, target: Tensor) -> Tensor:
        return target.xlogy(target) - target * (logs + 1) + logs.exp()

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return 2 * self._deviance(outputs.clamp(-_MAX_LOG, _MAX_LOG), target).mean(dim=(0, 2))

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.member_loss(outputs.logsumexp(0, keepdim=True) - math.log(len(outputs)), target)

    def residuals(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The loss's slopes, divided by its mean curvature: a Newton step."""
        means = np.exp(outputs.astype(np.float64).clip(-_MAX_LOG, _MAX_LOG))
        curvatures = means ** (2 - self.power)
        return np.asarray((target / means - 1) * curvatures / curvatures.mean(axis=0))

    def _means(self, ops: Ops[Array], outputs: Array) -> Array:
        logs = ops.clip(ops.cast(outputs, np.float64), -_MAX_LOG, _MAX_LOG)
        return ops.xp.mean(ops.xp.exp(logs), axis=0) * ops.constant(self.coding.scale)


@stored_as("gamma")
class Gamma(Poisson):
    """The gamma deviance, for positive amounts whose noise grows in proportion to their mean."""

    loss_name = "gamma deviance"
    takes_zeros = False
    power = 2.0

    def _deviance(self, logs: Tensor, target: Tensor) -> Tensor:
        return logs - target.clamp(min=1e-37).log() + target * (-logs).exp() - 1


@stored_as("tweedie")
class Tweedie(Poisson):
    """The deviance of a sum of a Poisson number of gamma amounts, for 1 < ``power`` < 2."""

    power: float = 1.5
    loss_name = "scaled Tweedie deviance"

    def continues(self, other: Task) -> bool:
        return super().continues(other) and vars(other)["power"] == self.power

    def _deviance(self, logs: Tensor, target: Tensor) -> Tensor:
        a, b = 1 - self.power, 2 - self.power
        return target**b / (a * b) - target * (a * logs).exp() / a + (b * logs).exp() / b


@stored_as("log_link_squared_error")
class LogLinkSquaredError(Poisson):
    """Squared error, learned through a logarithmic link. The steps follow the Poisson deviance,
    which has the same best prediction, and lets a few large targets shake them less."""

    # The target's standard deviation divided by its mean.
    variation: float = 1.0
    highest_target: float = math.inf
    loss_name = SquaredError.loss_name

    @property
    def max_output(self) -> float:
        """Where the outputs are cut off, at twice the highest target. Otherwise the exponential
        could turn one mistyped cell into a prediction many times that size."""
        return math.log(2 * max(self.highest_target / self.coding.scale[0], 1))

    def fitted_on(self, training: ChunkSource) -> Self:
        usual, task = StandardScores.fit(training, self.as_at_fit), super().fitted_on(training)
        highest = training.reduce(lambda c: self.numbers(c).max(), max)
        # A refit keeps its source's, since the new rows may lack the dearest kinds.
        highest = max(highest, np.nan_to_num(self.highest_target, posinf=0))
        variation = usual.scale[0] / task.coding.scale[0]
        return replace(task, variation=float(variation), highest_target=float(highest))

    def for_refit(self, new: Task) -> Self:
        highest = max(self.highest_target, vars(new).get("highest_target", 0))
        return replace(super().for_refit(new), highest_target=highest)

    def _means(self, ops: Ops[Array], outputs: Array) -> Array:
        return super()._means(ops, ops.clip(outputs, -_MAX_LOG, self.max_output))

    def _deviance(self, logs: Tensor, target: Tensor) -> Tensor:
        # The link was chosen on a sample, so a target may yet be negative.
        deviance = target.xlogy(target.abs()) - target * (logs + 1) + logs.exp()
        return deviance / self.variation**2

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        means = outputs.clamp(-_MAX_LOG, self.max_output).exp().mean(dim=0)
        return ((means - target) / self.variation).square().mean(dim=1)


# By the regressor's ``loss``.
LOSSES: dict[str, type[SquaredError]] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "quantile": Pinball,
}
POWER = rules.number(1, 2)


def regression_task(loss: str, power: float) -> SquaredError:
    """The task of one of ``LOSSES`` that needs no quantile."""
    return Tweedie(power=float(power)) if loss == "tweedie" else LOSSES[loss]()
