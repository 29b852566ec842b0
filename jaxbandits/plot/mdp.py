"""Where agents went in an MDP, and how long they took to solve it."""

from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator, NullFormatter

from jaxbandits import checks
from jaxbandits.plot import curves, style
from jaxbandits.protocols import Family
from jaxbandits.study import analysis, episodes

_MOST_MARKERS = 30


def state_visits(
    study: xr.Dataset, ax: Axes | None = None, *, log: bool = False, confidence: float = 0.95
) -> Axes:
    """The mean visits of each state, in a row as on a chain, with a confidence band."""
    bands = analysis.interval(_visits(study), confidence)
    marker = "o" if bands.sizes["state"] <= _MOST_MARKERS else None
    ax = style.axes(ax, "State", "Mean visits")
    lines = [
        curves.band(ax, bands.state, bands.isel(agent=i), label, i, marker=marker, markersize=4)
        for i, label in enumerate(bands.agent.data)
    ]
    if log:
        ax.set_yscale("symlog", linthresh=1)  # a state may never be visited
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    style.legend(ax, lines)
    return ax


def grid_visits(
    study: xr.Dataset, env: Any, ax: Axes | None = None, *, agent: str | None = None
) -> Axes:
    """One agent's mean visits on the map of `env`, a grid world or deep sea.

    Walls are grey, and cells that were never visited are white.
    """
    problem = jax.eval_shape(env, jax.random.key(0)) if isinstance(env, Family) else env
    if getattr(problem, "grid", None) is None:
        raise ValueError("env must be a gridworld or a deep_sea; for others use state_visits")
    visits, grid = _visits(study), np.array(problem.grid)
    if "env" in visits.coords:  # which has room for the largest environment
        visits = visits.isel(state=slice(problem.spec.states))
    if visits.sizes["state"] != problem.spec.states:
        raise ValueError(
            f"env has {problem.spec.states} states, but the study has {visits.sizes['state']}; "
            "pass the environment that the study was run in"
        )
    labels = visits.agent.data.tolist()
    if agent is None and len(labels) > 1:
        raise ValueError(f"a map shows one agent; pass agent= one of {', '.join(labels)}")
    label = labels[0] if agent is None else checks.choice("agent", agent, labels)
    means = np.where(grid < 0, 0, analysis.interval(visits.sel(agent=label))["mean"].data[grid])

    ax = style.axes(ax, "Column", "Row")
    ax.grid(visible=False)
    ax.imshow(grid < 0, cmap=ListedColormap(["white", "0.6"]), vmin=0, vmax=1)
    image = ax.imshow(np.ma.masked_equal(means, 0), cmap="viridis", norm=LogNorm())
    ax.figure.colorbar(image, ax=ax, label="Mean visits")
    ax.set_title(style.plain(label))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    return ax


def episodes_to_solve(
    studies: xr.Dataset | Mapping[int, xr.Dataset],
    ax: Axes | None = None,
    *,
    threshold: float = 0.9,
) -> Axes:
    """The median episodes to solve deep sea against its size.

    `studies` is one study that sweeps the environment's `size`, or maps each size to its study.
    The band spans the quartiles. Both axes are logarithmic, so a polynomial is a straight line.
    A cross marks the budget of an agent that left half or more of its runs unsolved.
    """
    if isinstance(studies, xr.Dataset):
        sweep, name = studies, "env_size" if "env_size" in studies.coords else "size"
        swept = sweep.coords[name].data if name in sweep.coords else []
        studies = {int(size): sweep.isel(env=i) for i, size in enumerate(swept)}
    if not isinstance(studies, Mapping) or not studies:
        raise TypeError("studies must sweep the env's size, or map each size to its study")
    sizes = np.array(sorted(checks.count("each size in studies", size) for size in studies))
    quartiles, budgets = [], []
    for size in sizes.tolist():
        study = cast(xr.Dataset, studies[size])
        needed = episodes.episodes_to_solve(study, threshold=threshold)
        quartiles.append(needed.quantile([0.25, 0.5, 0.75], "run", method="higher"))
        budgets.append(analysis.at_step(study, "episodes").min("run").drop_vars("step"))
    labels = dict.fromkeys(label for found in quartiles for label in found.agent.data)

    ax = style.axes(ax, "Size", "Episodes to solve")
    lines: list[Artist] = []
    for i, label in enumerate(labels):
        low, median, high = np.transpose([_of(label, found) for found in quartiles])
        budget, unsolved = np.array([_of(label, found) for found in budgets]), np.isinf(median)
        band = {"low": low, "mean": median, "high": np.minimum(high, budget)}
        shown = {name: np.where(unsolved, np.nan, x) for name, x in band.items()}
        lines.append(curves.band(ax, sizes, shown, label, i, marker="o", markersize=4))
        ax.plot(sizes[unsolved], budget[unsolved], "x", color=style.colour(i))
    ax.set(xscale="log", yscale="log")
    ax.set_xticks(sizes, map(str, sizes))
    ax.xaxis.set_minor_formatter(NullFormatter())
    style.legend(ax, lines)
    return ax


def _of(label: str, values: xr.DataArray) -> np.ndarray:
    """One agent's values, or NaN if it took no part at this size."""
    return values.reindex(agent=[label]).squeeze("agent").data


def _visits(study: xr.Dataset) -> xr.DataArray:
    study = analysis.by_agent(study)
    if "visits" not in study:
        raise ValueError("this study has no states; they need an MDP, such as jb.envs.river_swim()")
    return study.visits.transpose("agent", ..., "state")
