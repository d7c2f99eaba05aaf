"""Docstring text that several classes share."""

import re
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_SHARED = {
    "embedding_config": """
    embedding_config : str, dict or config object, optional
        For example ``"periodic"``, ``{"embedding_type": "periodic", "d_embedding": 8}`` or
        ``PeriodicEmbeddings(8)``. A type's name means its config with the defaults. By default, the
        embedding is piecewise with 48 bins, and every column gets 8 coordinates.
    """,
    "training": """
    backbone : {"mlp", "linear", "transformer"}, MLPBackbone or TransformerBackbone, default="mlp"
        The network between the embeddings and the output layer. ``"mlp"`` is ``MLPBackbone()``.
    scaler : {"auto", "robust", "power", "rank", "zscore"}, transformer or None, default="auto"
        Scales the numbers before they are embedded; bins are placed on the raw values.
        ``"auto"`` is ``"robust"``, unless held-out rows show that logarithms (``"power"``) or ranks
        suit the table better. Under the sinusoidal type it is ``"power"``.
    numerical, categorical, time : list, optional
        Names or positions of columns whose role should not be inferred. If the cells hold lists,
        ``categorical`` declares them to be tags, and ``numerical`` vectors.
    text : "auto", list or None, default="auto"
        The categorical columns that are also read by their words, word pairs and characters.
        ``"auto"`` takes those that hold many different strings made of words. With a target,
        held-out rows decide how much of each is used.
    text_encoder : str, path or transformer, optional
        Also gives each text its vector from this sentence-transformers model, by name or folder,
        or from this scikit-learn transformer of strings. A model that is named is downloaded.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    min_frequency : int or float, default=2
        The count, or fraction of the rows, that a category, tag or word needs to be learned. The
        model stores none that is rarer.
    max_categories : int or None, default=1_000_000
        The most categories of one column that get their own vector.
    n_folds : int or "auto", default="auto"
        The number of networks. Each holds out one fold of the rows, and their results are averaged.
        ``"auto"`` is 5, and 3 without a target. Beyond a million rows it is 3 for a pipeline and 1
        for a predictor.
    max_epochs : int or "auto", default="auto"
        ``"auto"`` allows fewer epochs on more rows. 0 keeps the seeded, untrained maps.
    patience : int or "auto", default="auto"
        Stop after this many epochs without a better validation loss. ``"auto"`` is 4, or up to 20
        on small tables, and also stops if the loss rises five times in a row after its best epoch.
    batch_size : int or "auto", default="auto"
        Rows in each step. ``"auto"`` is an eighth of the rows, from 16 to 256, and up to 512
        on large tables.
    learning_rate : float, default=0.006
        AdamW's step size. That of Muon, which trains an MLP's hidden matrices, follows it.
        Without a target it is multiplied by 3, or with ``pretrained`` divided by 3.
    weight_decay : float, default=0.15
        AdamW's decay, which Muon's follows. Biases and scales are spared.
    validation : {"auto", "random", "last"}, splitter or None, default="auto"
        Which rows decide when to stop. Under ``"auto"`` and ``"random"``, each network is judged on
        the rows that it holds out. ``"last"`` sets the last rows aside from all networks, and a
        splitter the test rows of its last split. None trains for ``max_epochs``.
    validation_fraction : float or "auto", default="auto"
        The share of the rows that decide when to stop. ``"auto"`` is all of them, or a tenth under
        ``validation="last"`` or ``n_folds=1``.
    scoring : str, callable or None, default="loss"
        What early stopping watches: the loss, a scikit-learn scorer, or for None a predictor's
        ``score``. A pipeline's scorer is given a predictor that has the same network.
    token_dropout : float, default=0.01
        The share of cells swapped for ``[UNK]`` in training, so that gaps and unseen categories
        meet a trained vector. Rare categories are swapped more often, unless this is 0.
    pretrained : fitted TabEmbedPipeline or predictor, optional
        Start from a copy of its preprocessors and weights, extended to new categories and ranges.
        A pipeline keeps the coordinates of a pipeline's output.
        Wrap it in ``FrozenEstimator`` to carry it through ``clone``.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to train. A fitted estimator always runs on the CPU.
    n_jobs : int, optional
        The threads that train the folds; -1 uses every core. By default, one.
    random_state : int or RandomState, optional
        Seeds the whole fit. By default, a seed is drawn from NumPy's global state.
    verbose : bool, default=False
        Show a progress bar, with the training and validation loss.
    time_limit : float, optional
        The seconds that ``fit`` may take, after which it returns its best model so far.
        Preprocessing and 50 steps always finish, with a ``ConvergenceWarning`` if time allows
        no more.
    series : "auto", list or None, default="auto"
        In a table with a date, the columns that tell its series apart, such as ``["shop"]``. Each
        series gets its own level of the target. ``"auto"`` lets held-out rows choose the columns,
        and None allows only one level for the whole table.
    """,
    "trained": """
    history_ : list of dict
        Each ``epoch``'s ``train_loss``, ``validation_loss`` and any ``validation_score``, over
        all folds.
    n_iter_ : int
        How many epochs were run.
    task_ : {"regression", "classification"} or None
        None after a fit without a target.
    feature_importances_ : ndarray of shape (n_features_in_,)
        For each input column, the rise in the loss on held-out rows when it is shuffled, as a share
        of the total; all 0 if no column helps. Only after a fit with a target and held-out rows.
    preprocessors_ : list of (name, transformer, columns)
        Copies of the fitted preprocessors that feed the network. Each transforms ``X[columns]``
        by itself. Tree bins are the first fold's.
    settings_ : dict
        The ``embedding_config`` and ``backbone`` that were trained, and what each ``"auto"``
        became: ``n_folds``, ``validation``, ``batch_size``, ``max_epochs``, ``patience``,
        ``scaler``, ``series``, ``text``, ``link`` and ``blend``.
    """,
    "monotonic_cst": """
    monotonic_cst : list or dict, optional
        For each numerical column, 1 if the prediction must never fall as the column rises, -1 if
        it must never rise, and 0 if it is free. A dict names the constrained columns. With two
        classes, the prediction is the probability of ``classes_[1]``.
    """,
    "power": """
    power : float, default=1.5
        For ``loss="tweedie"``: the variance grows as this power of the mean. It lies between 1,
        which would be Poisson, and 2, which would be gamma.
    """,
    "n_features": """
    n_features : int
        The number of columns.
    """,
    "d_embedding": """
    d_embedding : int, default=16
        The width of each column's vector.
    """,
    "relu": """
    activation : str, default="relu"
        Applied last; see ``LinearEmbeddings``.
    """,
    "columns_in": """
    n_features_in_ : int
        The number of columns at ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if they had names.
    """,
}


def with_shared_text(cls: Class) -> Class:
    """Replace each line ``{name}`` of a class's docstring by that text."""

    def text(line: re.Match[str]) -> str:
        # Python 3.13 strips a docstring's indent.
        return re.sub(r"(?m)^    ", line[1], _SHARED[line[2]].strip("\n").rstrip())

    cls.__doc__ = cls.__doc__ and re.sub(r"(?m)^( *)\{(\w+)\}$", text, cls.__doc__)
    return cls
