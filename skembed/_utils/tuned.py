"""The defaults of training and of the outputs that were tuned on benchmark tables.

Those that are parameters of the estimators or of the configs, such as ``learning_rate`` and
``d_hidden``, are in their signatures. A limit or threshold that one module uses is at its top.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuned:
    # ---- Folds
    n_folds: int = 5
    # On more rows than this, n_folds="auto" gives a predictor one network, and a pipeline, which
    # needs folds at any size, this many. So many also serve a fit without a target.
    max_folded_rows: int = 1_000_000
    fewest_folds: int = 3

    # ---- What embedding_config=None means: a piecewise embedding of this width and these bins
    d_embedding: int = 8
    n_bins: int = 48

    # ---- The outputs of a pipeline, sized for a linear model's default penalty
    effect_gain: float = 4
    value_gain: float = 0.5
    embedding_gain: float = 0.3
    # The total variance of a row's hidden coordinates is the rows divided by this, within these.
    rows_for_hidden_variance: int = 10_000
    hidden_variance: tuple[float, float] = (0.1, 1)

    # ---- The optimisers
    # Muon's learning rate and weight decay, as multiples of the estimator's.
    muon_lr_multiplier: float = 10 / 3
    muon_decay_multiplier: float = 2 / 3
    muon_momentum: float = 0.9
    # Each step maps a singular value s to a s + b s³ + c s⁵. These two minimise the greatest
    # distance from 1 for s between 0.03 and 1.02. Further steps cost more than they gained.
    newton_schulz: tuple[tuple[float, float, float], ...] = (
        (7.2374, -19.6197, 13.7869),
        (2.9143, -2.1424, 0.4568),
    )
    orthogonalise_every: int = 8
    # Without a target, a factor that is kept for so long gives vectors that are worse for search.
    orthogonalise_every_without_target: int = 4
    # The ramps' weights are summed, so at the full rate the embedding would move too fast.
    ramp_lr_multiplier: float = 0.6
    # The curve of the date has four times as many ramps.
    date_lr_multiplier: float = 0.05
    # The cosines of a periodic embedding all start near 1, so their weights' steps add up.
    periodic_lr_multiplier: float = 0.05
    # Its frequencies start near 0, and must grow before the embedding can bend.
    frequency_lr_multiplier: float = 4
    # The skip takes many inputs straight to the outputs, where their steps add up.
    skip_lr_multiplier: float = 0.5
    # Beyond so many inputs, its rate falls in proportion, or training would diverge.
    skip_inputs: int = 256
    # The penalty on the vectors of categories and tags, as the precision of a normal prior.
    token_precision: float = 10
    # The output layer starts at this share of its usual size.
    output_init_scale: float = 0.1
    # The running average of the weights spans about this many epochs, within these steps.
    averaged_epochs: float = 4
    averaged_steps: tuple[int, int] = (33, 2000)

    # ---- On a cluster: the workers' states are averaged this often, within these steps.
    rounds_per_epoch: int = 4
    steps_per_round: tuple[int, int] = (4, 128)

    # ---- The "auto" schedule
    batches_per_epoch: int = 8
    batch_size: tuple[int, int] = (16, 256)
    # On a table that would take more batches than this, they grow again, up to this many rows.
    max_batches_per_epoch: int = 128
    largest_batch: int = 512
    # A batch has at least one row for this many categories.
    categories_per_batch_row: int = 64
    # The rows of an aggregated table cancel in pairs, so it takes more of them to steady a step.
    aggregated_batch_size: tuple[int, int] = (16, 2048)
    max_epochs: tuple[int, int] = (8, 120)
    # Within those epochs, the network sees about this many rows at most.
    row_budget: int = 1_400_000
    # Without a target the loss keeps falling, so such a fit takes at most these epochs and twice
    # the patience. It makes up for that with a higher learning rate. A refit divides the rate
    # by as much instead, to keep its vectors in place.
    epochs_without_target: int = 16
    lr_multiplier_without_target: float = 3
    patience: tuple[int, int] = (4, 20)
    # Within that, training stops after this many rows without progress.
    idle_rows: int = 40_000
    # It stops sooner, but no sooner than this many epochs after the best, once this many rises in
    # a row have taken the validation loss to its highest since then.
    fewest_idle_epochs: int = 5
    rises_in_a_row: int = 3


TUNED = Tuned()
