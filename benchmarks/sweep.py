"""Look for cliffs: the ratio to the fastest peer, over shapes, k, batches and kinds of data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cells import KINDS, Cell, measure
from benchmarks.measuring import print_header, print_row

PICTURE = Path(".benchmark-data/speed-map.png")
_MOST_VALUES, _MOST_WORK = 1.6e8, 3e11


class Panel(NamedTuple):
    title: str
    down: tuple[str, tuple[Any, ...]]
    across: tuple[str, tuple[Any, ...]]
    cell: Callable[[Any, Any], Cell]


WIDTHS = "columns", (1, 2, 4, 8, 12, 16, 32, 128, 384, 1536)
SOME_WIDTHS = "columns", (2, 8, 16, 32, 128, 768)
SHAPES = "rows x columns", ("1000x3", "1000000x3", "100000x8", "1000x32", "100000x128", "10000x768")


def _shaped(batch: int, shape: str) -> Cell:
    return Cell(*map(int, shape.split("x")), queries=batch, building=False)


PANELS = [
    Panel("Rows", ("rows", tuple(10**n for n in range(2, 8))), WIDTHS, Cell),
    Panel(
        "Rows, float64",
        ("rows", (100, 10_000, 1_000_000)),
        WIDTHS,
        lambda rows, columns: Cell(rows, columns, dtype="float64"),
    ),
    Panel(
        "k", ("k", (1, 10, 100, 1000)), SOME_WIDTHS, lambda k, columns: Cell(columns=columns, k=k)
    ),
    Panel("Batch, on a built index", ("queries", (1, 10, 100, 10**4, 10**6)), SHAPES, _shaped),
    Panel(
        "Kind of data",
        ("", KINDS[1:]),
        SOME_WIDTHS,
        lambda kind, columns: Cell(columns=columns, kind=kind),
    ),
    Panel(
        "Kind of query, on 30,000 rows",
        ("", ("self", "radius, 10 within", "radius, 300 within")),
        SOME_WIDTHS,
        lambda ask, columns: Cell(
            30_000, columns, 300 if "300" in ask else 10, ask=ask.partition(",")[0]
        ),
    ),
]


def affordable(cell: Cell) -> Cell | None:
    """Leave out what is too large for a small machine, and ask the largest tables less."""
    work = cell.rows * cell.columns * cell.queries * (cell.columns > 8)
    if max(cell.rows, cell.queries) * cell.columns > _MOST_VALUES:
        return None
    if work <= _MOST_WORK or cell.ask == "self":
        return cell
    return cell._replace(queries=2000) if cell.building else None


def ratios_of(panel: Panel) -> np.ndarray:
    ratios = np.full((len(panel.down[1]), len(panel.across[1])), np.nan)
    print(f"\n### {panel.title}\n")
    print_header(panel.down[0], *map(str, panel.across[1]))
    for line, down in enumerate(panel.down[1]):
        texts = []
        for place, across in enumerate(panel.across[1]):
            if (cell := affordable(panel.cell(down, across))) is None:
                texts.append("")
                continue
            ours, theirs, name = measure(cell)
            ratios[line, place] = theirs / ours
            texts.append(f"{theirs / ours:.2g} {name}")
        print_row(down, *texts)
    return ratios


def draw_map(results: list[np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 9), layout="constrained")
    for axes, panel, ratios in zip(figure.subplots(3, 2).flat, PANELS, results, strict=True):
        axes.imshow(np.log2(ratios), cmap="RdBu", vmin=-6, vmax=6, aspect="auto")
        for (line, place), ratio in np.ndenumerate(ratios):
            text = "" if np.isnan(ratio) else f"{ratio:.{0 if ratio >= 9.95 else 1}f}"
            axes.text(place, line, text, ha="center", va="center", color="w" if ratio > 12 else "k")
        for axis, (name, values) in (axes.yaxis, panel.down), (axes.xaxis, panel.across):
            labels = [f"{v:,}" if isinstance(v, int) else v.replace("x", "\nx ") for v in values]
            axis.set(ticks=range(len(values)), ticklabels=labels, label_text=name)
        axes.set_title(panel.title)
    figure.suptitle("The fastest peer's time over nearkin's: blue is a win, and red a loss")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    measure(Cell(), peers=False)  # a process's first small searches run without kernels
    draw_map([ratios_of(panel) for panel in PANELS], PICTURE)
    print(f"\nThe map is in {PICTURE}.")
