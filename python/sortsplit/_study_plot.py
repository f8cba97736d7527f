"""A study's charts. Importing matplotlib is slow, so that waits until one is drawn."""

import io
import math
import sys
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

from sortsplit._display import counted, size_text
from sortsplit._study_figures import Candidate, Figures
from sortsplit._study_text import order_text, saving_text, setup_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers, and one more.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#7a5195")
_GREY = "#a6a6a6"
_BEST = "#d55e00"
_LINE_CHARACTERS = 46
_MAX_LINES = 3
_STACKED_COLUMNS = 8


def _stacks(study: Figures) -> list[tuple[str, list[int]]]:
    """The parts of a stacked bar, with their bytes per layout. They add up to the sizes."""
    layouts, columns = study.layouts.values(), study.largest_columns()
    parts = [
        (name, [each.columns[name].size_bytes if name in each.columns else 0 for each in layouts])
        for name in columns[:_STACKED_COLUMNS]
    ]
    others = len(columns) - len(parts)
    rest = [
        each.size_bytes - sum(sizes[at] for _, sizes in parts) for at, each in enumerate(layouts)
    ]
    return [*parts, (f"{others} more and the footers" if others else "footers", rest)]


def _points(study: Figures) -> list[tuple[str, int, int, str]]:
    """Label, size, bytes read and colour. Layouts that would hide each other share a point."""
    several = len(study.setups) > 1
    layouts = {k: v for k, v in study.layouts.items() if isinstance(v, Candidate) or not several}
    reads = [math.log(each.bytes_read or 1) for each in layouts.values()]
    near_size = max(each.size_bytes for each in layouts.values()) * 0.06
    near_read = max(max(reads) - min(reads), 1) * 0.06
    found: list[tuple[str, int, int, str]] = []
    for label, each in sorted(layouts.items(), key=lambda pair: pair[1] is not study.best):
        size, read = each.size_bytes, each.bytes_read or 1
        for at, (labels, x, y, colour) in enumerate(found):
            if abs(x - size) < near_size and abs(math.log(y / read)) < near_read:
                found[at] = (f"{labels}, {label}", x, y, colour)
                break
        else:
            colour = _COLOURS[0] if isinstance(each, Candidate) else _GREY
            found.append((label, size, read, _BEST if each is study.best else colour))
    return found


def figure(study: Figures) -> "Figure":
    """The charts as a figure of pyplot's, so that ``pyplot.show()`` shows them."""
    from matplotlib import pyplot

    made = _draw(pyplot.figure(), study)
    if "ipykernel" in sys.modules:
        # A notebook shows the returned figure, and would show an open one a second time.
        pyplot.close(made)
    return made


def svg(study: Figures) -> str:
    """The charts as an ``<svg>`` element."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    drawn = io.StringIO()
    # Text stays text, so the browser finds fonts for the letters that matplotlib warns it lacks.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "sortsplit"}
    with rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        _draw(Figure(), study).savefig(drawn, format="svg", metadata=no_metadata)
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def _draw(made: "Figure", study: Figures) -> "Figure":
    """The stacked bars, and below them the queries' chart if there are queries."""
    heights = [1.5 + 0.5 * len(study.layouts), *([3.0] if study.queries else [])]
    made.set_size_inches(10, sum(heights))
    made.set_layout_engine("constrained")
    panels = made.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    _bars(panels[0].subplots(), study)
    if study.queries:
        _scatter(panels[1].subplots(), study)
    return made


def _bars(axes: "Axes", study: Figures) -> None:
    layouts, stacks = study.layouts, _stacks(study)
    rows, left = range(len(layouts)), [0] * len(layouts)
    bars = []
    for (_, sizes), colour in zip(stacks, [*_COLOURS[: len(stacks) - 1], _GREY], strict=True):
        bars.append(axes.barh(rows, sizes, left=left, color=colour, height=0.65)[0])
        left = [before + size for before, size in zip(left, sizes, strict=True)]
    for row, each in enumerate(layouts.values()):
        change = f", saves {saving_text(each.saving)}" if isinstance(each, Candidate) else ""
        weight = "bold" if each is study.best else "normal"
        text = f" {each.size(each.size_bytes)}{change}"
        axes.text(each.size_bytes, row, text, va="center", fontsize=9, weight=weight)
    several = len(study.setups) > 1
    names = [
        _wrapped(order_text(study, each) + f"; {setup_text(each)}" * several) + f"  [{label}]"
        for label, each in layouts.items()
    ]
    axes.set_yticks(rows, names, fontsize=9, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlim(0, max(left) * 1.42)
    axes.tick_params(axis="y", length=0)
    _frame(axes, f"Bytes per column, {counted(study.num_rows, 'row')}", study)
    legend = axes.figure.legend(
        bars,
        [" " + (name if len(name) <= 30 else f"{name[:12]}…{name[-17:]}") for name, _ in stacks],
        loc="outside lower center",
        ncols=min(len(stacks), 5 if max(len(name) for name, _ in stacks) < 18 else 3),
        frameon=False,
        fontsize=9,
    )
    for entry in legend.get_texts():
        entry.set_parse_math(False)


def _scatter(axes: "Axes", study: Figures) -> None:
    found = _points(study)
    for label, size, read, colour in found:
        axes.scatter(size, read, color=colour, s=45)
        axes.annotate(
            label, (size, read), xytext=(0, 7), textcoords="offset points", ha="center", fontsize=9
        )
    reads = [read for _, _, read, _ in found]
    axes.set_yscale("log")
    axes.set_ylim(min(reads) / 2, max(reads) * 2)
    axes.set_yticks(ticks := _read_ticks(*axes.get_ylim()), [size_text(tick) for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(0, max(size for _, size, _, _ in found) * 1.15)
    axes.set(xlabel="size", ylabel=f"bytes read per {'usual ' * study.assumed_queries}query")
    _frame(axes, "Lower left is better", study)


def _read_ticks(low: float, high: float) -> list[int]:
    """Round numbers for a logarithmic axis."""
    steps = (1,) if high / low > 300 else (1, 2, 5)
    rounds = (step * 10**power for power in range(19) for step in steps)
    return [tick for tick in rounds if low <= tick <= high]


def _frame(axes: "Axes", title: str, study: Figures) -> None:
    title += f"; {setup_text(study.best)}" * (len(study.setups) == 1)
    title = textwrap.fill(title + " (estimates)" * study.estimated, 80)
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.xaxis.set_major_formatter(lambda size, _: size_text(size))
    axes.locator_params(axis="x", nbins=6)
    axes.spines[["top", "right"]].set_visible(False)


def _wrapped(name: str) -> str:
    lines = textwrap.wrap(
        name.replace("|", "| "),
        _LINE_CHARACTERS,
        max_lines=_MAX_LINES,
        placeholder="…",
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("| ", "|")
