"""The plan of a fit: its folds, and what each "auto" setting becomes."""

from dataclasses import asdict, dataclass

import numpy as np
from joblib import cpu_count

from .._data.dataset import Dataset
from .._data.dealer import Dealing
from .._data.folds import Folds
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._network.groups.numbers import Numbers
from .._network.tasks.base import Task
from .._network.tasks.regression import SquaredError
from .._training.schedule import Schedule, Scorer
from .._utils.tuned import TUNED
from .parameters import TrainingParameters
from .splitting import split_rows


@dataclass(frozen=True)
class FitCall:
    """What one call of ``fit`` brings, beside its rows and the estimator's parameters."""

    task: Task
    # The rows of X_val, if there are any.
    given: Dataset | None
    scorer: Scorer | None
    seed: int
    # The reading of time.monotonic() by which the fit should end, or infinity.
    deadline: float
    # What n_folds="auto" means.
    automatic_folds: int
    # Whether the estimator predicts, and so needs an output layer that suits the task.
    needs_outputs: bool
    # How the rows of ``pretrained`` were dealt to its folds.
    dealing: Dealing | None = None
    # ``monotonic_cst`` as a spec takes it; None if it is not given.
    monotonic: tuple[int, ...] | None = None


@dataclass(frozen=True)
class FitPlan:
    """The folds' rows and the settings of their training. No setting is "auto" any more."""

    folds: Folds
    schedule: Schedule

    def settings(self, model: FittedModel) -> dict[str, object]:
        """The entries of ``settings_`` that the plan, and then the fit, have chosen."""
        schedule, level = self.schedule, model.spec.level
        texts, task = model.spec.categories.texts, model.spec.task
        keys = level.grid.key_positions if level else []
        link = (
            ("log" if task.has_log_link else "identity") if isinstance(task, SquaredError) else None
        )
        numbers = (group for group in model.spec.active_groups if isinstance(group, Numbers))
        return {
            "scaler": next((group.scaler.name for group in numbers), None),
            "n_folds": len(model.folds),
            "validation": self.folds.method,
            "batch_size": schedule.batch_size,
            "max_epochs": schedule.max_epochs,
            "patience": schedule.patience,
            "series": [model.schema.names[j] for j in keys] or None,
            "text": [model.schema.names[j] for j, own in texts.items() if own.is_used] or None,
            "link": link,
            "blend": model.blend and asdict(model.blend),
        }


def plan_fit(params: TrainingParameters, spec: ModelSpec, data: Dataset, call: FitCall) -> FitPlan:
    """Plan the training of ``spec`` on ``data``."""
    from .._training.kernels import resolve_device

    n_folds = _unless_auto(params.n_folds, call.automatic_folds)
    folds = split_rows(params, spec, data, call.given, n_folds, call.seed, call.dealing)
    n_rows = folds.rows.n_rows
    sizes = TUNED.aggregated_batch_size if folds.dealer.is_aggregated else TUNED.batch_size
    batch_size = max(
        np.clip(n_rows // TUNED.batches_per_epoch, *sizes),
        min(n_rows // TUNED.max_batches_per_epoch, TUNED.largest_batch),
    )
    # Each step updates every category's vector, so the cost of a row would grow with their number.
    batch_size = max(batch_size, len(spec.categories.vocabulary.owners) // TUNED.categories_a_row)
    max_epochs = np.clip(TUNED.row_budget // n_rows, *TUNED.max_epochs)
    patience = np.clip(TUNED.idle_rows // n_rows, *TUNED.patience)
    rate, n_steps = params.learning_rate, TUNED.steps_an_orthogonalisation
    if spec.task.name is None:
        max_epochs = min(max_epochs, TUNED.epochs_without_target + 2 * patience)
        n_steps = TUNED.steps_an_orthogonalisation_without_target
        multiplier = TUNED.lr_multiplier_without_target
        rate *= multiplier if params.pretrained is None else 1 / multiplier
    schedule = Schedule(
        max_epochs=_unless_auto(params.max_epochs, max_epochs),
        patience=_unless_auto(params.patience, patience),
        stops_on_rise=params.patience == "auto" and call.scorer is None,
        batch_size=_unless_auto(params.batch_size, batch_size),
        learning_rate=rate,
        weight_decay=params.weight_decay,
        steps_an_orthogonalisation=n_steps,
        token_dropout=params.token_dropout,
        token_penalty=TUNED.token_precision / n_rows,
        # On a cluster, each worker looks for the device itself.
        device="cpu" if data.trains_on_workers() else resolve_device(str(params.device)),
        wanted_device=str(params.device),
        verbose=params.verbose,
        seed=call.seed,
        n_threads=_count_threads(params.n_jobs),
        deadline=call.deadline,
        masks_validation_dates=call.given is None and params.validation == "auto",
        scorer=call.scorer,
    )
    return FitPlan(folds, schedule)


def _count_threads(n_jobs: int | None) -> int | None:
    """The threads that ``n_jobs`` asks for. As in joblib, -1 is every core and -2 all but one."""
    return n_jobs and int(n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1))


def _unless_auto(value: int | str, automatic: float) -> int:
    return int(automatic if value == "auto" else value)
