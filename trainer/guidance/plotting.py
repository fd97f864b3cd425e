"""The plot of a simulation."""

from pathlib import Path

from matplotlib.figure import Figure

from recommender.errors import WeltError
from trainer.guidance.simulation import Outcome


def check_plot_path(path: Path) -> None:
    """Before the simulation, which takes minutes."""
    if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise WeltError(f"The plot cannot go to {path}; name a .png, .svg or .pdf file in a folder that exists.")


def plot_curves(outcome: Outcome, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Decisions", ylabel="F1")
    for strategy, curve in outcome.curves.items():
        axes.plot([point.decisions for point in curve], [point.f1 for point in curve], marker=".", label=strategy)
    axes.axhline(outcome.full_f1, color="grey", linewidth=1, label="all documents")
    axes.axhline(outcome.target, color="grey", linewidth=1, linestyle="--", label="95% of that")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)
