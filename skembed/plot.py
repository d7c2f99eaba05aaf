"""Plots of what a fitted estimator has learned. They need matplotlib, and never call ``show``."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from sklearn.decomposition import PCA

from ._estimator import fitted_state
from ._learner import Learner
from ._model.inspection import Span, category_vectors, place_map, trace
from ._model.model import best_epoch
from ._utils.rules import TableLike
from .predictors import TabEmbedClassifier, TabEmbedRegressor

__all__ = [
    "plot_categories",
    "plot_embedding",
    "plot_explanation",
    "plot_history",
    "plot_importances",
]

_MAX_WAVES = 6
_MAX_LABEL_LENGTH = 30
# Names come from the data, so "$" in them is not mathematics.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_embedding(pipe: Learner, column: str | int, *, span: Span | None = None) -> Figure:
    """Draw a numerical or time column's stages side by side, in the column's own units.

    The panels are the value as the network sees it, the basis functions (left out for the types
    that have none) and the embedding's coordinates. For either coordinate of a place, a last panel
    has the map that was learned.

    Parameters
    ----------
    pipe : fitted TabEmbedPipeline, TabEmbedRegressor or TabEmbedClassifier
    column : str or int
        The column's name or position.
    span : (low, high), optional
        The values to draw. By default the training range of a number, and the last three cycles
        of a time's shortest period.

    Returns
    -------
    matplotlib.figure.Figure
    """
    model = fitted_state(pipe)
    j = model.schema.position(column, "column")
    name = model.schema.names[j]
    if j in model.schema.blank:
        raise ValueError(f"Column {name!r} was all missing at fit, so there is nothing to draw.")
    stages = trace(model, j, span)
    if stages is None:
        raise ValueError(
            f"Column {name!r} has the role {model.schema.columns[j].role!r}, but this plot is for "
            "numbers and times. For categories, use plot_categories."
        )

    panels = [("Input", stages.scaled_name, stages.scaled)]
    if stages.basis is not None:
        basis, title = stages.basis, f"Basis: {stages.basis_name}"
        if stages.basis_name != "ramps" and basis.shape[1] > _MAX_WAVES:
            title += f" ({_MAX_WAVES} of {basis.shape[1]})"
            basis = basis[:, np.linspace(0, basis.shape[1] - 1, _MAX_WAVES).astype(int)]
        panels.append((title, "basis value", basis))
    panels.append(("Embedding", "coordinate", stages.embedding))
    places = [i for i, own in enumerate(model.spec.places) if j in own.features.positions]
    n_panels = len(panels) + len(places)
    figure, axes = plt.subplots(1, n_panels, figsize=(3.7 * n_panels, 3.1), layout="constrained")
    for i in places:
        bounds, image = place_map(model, i)
        drawn = axes[-1].imshow(image, origin="lower", extent=bounds.T[::-1].ravel(), aspect="auto")
        figure.colorbar(drawn, label="score, in standard deviations")
        north, east = (model.schema.names[k] for k in model.spec.places[i].features.positions)
        axes[-1].set_title("Map")
        axes[-1].set_xlabel(east, **_PLAIN)
        axes[-1].set_ylabel(north, **_PLAIN)
    for ax, (title, label, values) in zip(axes, panels, strict=False):
        if ax is not axes[0]:
            ax.sharex(axes[0])
        ax.plot(stages.raw, values, linewidth=1.2)
        ax.set(title=title, ylabel=label)
        ax.set_xlabel(name, **_PLAIN)
    axes[1].vlines(stages.edges, 0, 1, colors="0.6", linestyles=":", linewidth=0.8, zorder=0)
    if stages.raw.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=6)
        axes[0].xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        axes[0].xaxis.set_major_locator(MaxNLocator(5))
    return figure


def plot_categories(
    pipe: Learner, column: str | int, *, max_labels: int = 30, ax: Axes | None = None
) -> Axes:
    """Draw a categorical column's vectors on their first two principal components.

    Parameters
    ----------
    pipe : fitted TabEmbedPipeline, TabEmbedRegressor or TabEmbedClassifier
    column : str or int
        The column's name or position.
    max_labels : int, default=30
        Label this many categories, the most frequent.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    vectors, counts = category_vectors(fitted_state(pipe), column)
    points = np.zeros((len(vectors), 2))
    if len(vectors) > 1:
        n_components = min(2, *vectors.shape)
        points[:, :n_components] = PCA(n_components, svd_solver="full").fit_transform(vectors)
    ax = ax or plt.subplots(figsize=(6, 4.5), layout="constrained")[1]
    ax.scatter(points[:, 0], points[:, 1], s=16, c=["C0"] * (len(points) - 1) + ["0.5"])
    ax.set(xlabel="first principal component", ylabel="second principal component")
    ax.set_title(str(vectors.index.name), **_PLAIN)
    ax.margins(0.15)
    labelled = [*np.argsort(-counts, kind="stable")[:max_labels], len(points) - 1]
    _label(ax, points[labelled], [str(vectors.index[i])[:_MAX_LABEL_LENGTH] for i in labelled])
    return ax


def _label(ax: Axes, points: np.ndarray, texts: list[str]) -> None:
    """Put each text at the nearest place that covers no point and no earlier text."""
    assert ax.figure is not None
    # A subfigure's figure is the whole one, and so is that one's.
    figure: Any = ax.figure.figure
    figure.draw_without_rendering()
    frame, pixels = ax.get_window_extent(), ax.transData.transform(points)
    angles = np.radians([0, 180, 90, 270, 45, 135, 315, 225])
    places = [(radius, angle) for radius in (5, 14, 24, 36, 50, 66) for angle in angles]
    taken: list[Bbox] = []
    for point, text in zip(points, texts, strict=True):
        label = ax.annotate(text, point, (0, 0), textcoords="offset points", fontsize=8, **_PLAIN)
        label.set_in_layout(False)
        for radius, angle in places:
            x, y = np.cos(angle).round(2), np.sin(angle).round(2)
            label.xyann = (radius * x, radius * y)
            label.set_horizontalalignment(("center", "left", "right")[int(np.sign(x))])
            label.set_verticalalignment(("center", "bottom", "top")[int(np.sign(y))])
            box = label.get_window_extent().padded(1.5)
            is_inside = frame.contains(*box.p0) and frame.contains(*box.p1)
            if is_inside and not box.count_overlaps(taken) and not box.count_contains(pixels):
                break
        taken.append(box)
        if radius > places[0][0]:
            line = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.6, "shrinkA": 0}
            ax.annotate("", point, label.xyann, textcoords="offset points", arrowprops=line)


def plot_history(pipe: Learner, *, ax: Axes | None = None) -> Axes:
    """Draw the losses by epoch, and mark the epoch whose weights were kept.

    Parameters
    ----------
    pipe : fitted TabEmbedPipeline, TabEmbedRegressor or TabEmbedClassifier
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = fitted_state(pipe)
    if not model.history:
        raise ValueError("There is no history to draw, since max_epochs was 0.")
    ax = ax or plt.subplots(figsize=(6, 3.5), layout="constrained")[1]
    epochs = [entry["epoch"] for entry in model.history]
    for key, label in (("train_loss", "training"), ("validation_loss", "validation")):
        if key in model.history[0]:
            ax.plot(epochs, [entry[key] for entry in model.history], marker=".", label=label)
    if "validation_loss" in model.history[0]:
        ax.axvline(best_epoch(model.history), color="0.5", linestyle=":", label="weights kept")
    ax.set(xlabel="epoch", ylabel=model.spec.task.loss_name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def _draw_bars(values: np.ndarray, labels: list[str], max_columns: int, ax: Axes | None) -> Axes:
    """Horizontal bars, with the longest on top. Those beyond ``max_columns`` are summed in one."""
    shown, rest = np.split(np.argsort(-np.abs(values), kind="stable"), [max_columns])
    widths, labels = [*values[shown]], [labels[j] for j in shown]
    if len(rest):
        widths, labels = [*widths, values[rest].sum()], [*labels, f"{len(rest)} other columns"]
    ax = ax or plt.subplots(figsize=(6, 1.2 + 0.28 * len(widths)), layout="constrained")[1]
    places = -np.arange(len(widths))
    ax.barh(places, widths, color=["C0" if width >= 0 else "C3" for width in widths])
    ax.set_yticks(places, labels, **_PLAIN)
    return ax


def plot_importances(pipe: Learner, *, max_columns: int = 20, ax: Axes | None = None) -> Axes:
    """Draw ``feature_importances_`` as bars, with the most important column on top.

    Parameters
    ----------
    pipe : fitted TabEmbedPipeline, TabEmbedRegressor or TabEmbedClassifier
    max_columns : int, default=20
        Draw this many columns, and one more bar for the sum of the others.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = _draw_bars(pipe.feature_importances_, fitted_state(pipe).schema.names, max_columns, ax)
    ax.set_xlabel("share of the rise in the held-out loss")
    return ax


def plot_explanation(
    pipe: TabEmbedRegressor | TabEmbedClassifier,
    X: TableLike,
    *,
    output: int | None = None,
    max_columns: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw each column's contribution to the prediction for one row.

    Parameters
    ----------
    pipe : fitted TabEmbedRegressor or TabEmbedClassifier
    X : dict, or table of one row
    output : int, optional
        If ``explain`` has a last axis, the position on it to draw. By default the largest
        prediction, such as the most probable class.
    max_columns : int, default=20
        Draw this many columns, and one more bar for the sum of the others.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = fitted_state(pipe).schema.read(X, type(pipe).__name__, by_name=True)
    if table.n_rows != 1:
        raise ValueError(f"plot_explanation draws one row, but X has {table.n_rows}. Pass X[:1].")
    values = pipe.explain(X)[0].reshape(table.n_columns + 1, -1)
    classes = getattr(pipe, "classes_", None)
    output = int(values.sum(axis=0).argmax()) if output is None else output
    *contributions, baseline = values[:, output]
    subject = "prediction" + f" {output}" * (values.shape[1] > 1)
    if classes is not None:
        subject = f"probability of {classes[output if values.shape[1] > 1 else -1]}"
    cells = (str(table.column(j)[0])[:_MAX_LABEL_LENGTH] for j in range(table.n_columns))
    labels = [f"{name} = {cell}" for name, cell in zip(table.names, cells, strict=True)]
    ax = _draw_bars(np.array(contributions), labels, max_columns, ax)
    ax.set_xlabel("contribution")
    title = f"{subject}: {values[:, output].sum():.4g}, from a baseline of {baseline:.4g}"
    ax.set_title(title, **_PLAIN)
    return ax
