"""A study as HTML. It takes its text colour from around it, so it suits light and dark themes."""

import math
from collections.abc import Iterable, Sequence
from html import escape

from sortsplit._display import size_text
from sortsplit._study_figures import Figures, Layout
from sortsplit._study_plot import colours, points, read_ticks

_STYLE = """
.ss-study{line-height:1.45;max-width:72em}
.ss-study h3{font-size:1.05em;margin:1.4em 0 .4em}
.ss-study p,.ss-study li{overflow-wrap:anywhere}
.ss-study .scroll{overflow-x:auto}
.ss-study table{border-collapse:collapse;table-layout:auto;font-variant-numeric:tabular-nums}
.ss-study table td,.ss-study table th{padding:.25em .6em;text-align:right;white-space:nowrap;
 vertical-align:top;border-bottom:1px solid #8884}
.ss-study table .name{text-align:left;white-space:normal;overflow-wrap:anywhere;min-width:16em}
.ss-study .best{font-weight:bold}
.ss-study small{opacity:.7}
.ss-study .label{margin-top:.5em;overflow-wrap:anywhere}
.ss-study .bar{display:flex;align-items:center;white-space:nowrap}
.ss-study .bar i{height:1.1em;flex:none}
.ss-study .key{display:inline-block;margin-right:1.2em}
.ss-study .key i{display:inline-block;width:.8em;height:.8em;margin-right:.35em}
.ss-study svg{width:100%;max-width:640px;font-size:12px;fill:currentColor}
.ss-study summary{cursor:pointer;margin:1.2em 0 .4em;font-weight:bold}
"""
_OPEN_COLUMNS = 15
# The plot area of the scatter chart.
_LEFT, _TOP, _WIDTH, _HEIGHT = 80, 10, 540, 230


def page(study: Figures) -> str:
    """A whole document."""
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>Compression study</title></head>'
        '<body style="font:15px system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em">'
        f"<h1>Compression study of {study.num_rows:,} rows</h1>{fragment(study)}</body></html>\n"
    )


def fragment(study: Figures) -> str:
    """The findings, the table, the charts and the columns."""
    best, *notes = study.notes
    rows, header = study.summary()
    cells = [[row[0], _text(row[-1]), *map(_figure, row[1:-1])] for row in rows]
    marked = [each is study.best for each in study.layouts.values()]
    queries = "<br>".join(f"query {n}: {_text(query)}" for n, query in enumerate(study.queries, 1))
    return "".join(
        [
            f'<style>{_STYLE}</style><div class="ss-study"><p class="best">{_text(best)}</p>',
            f"<ul>{''.join(f'<li>{_text(note)}</li>' for note in notes)}</ul>",
            _table([header[0], header[-1], *header[1:-1]], cells, 1, marked),
            f"<p>{queries}</p>" if queries else "",
            _bars(study),
            _scatter(study) if study.queries else "",
            _columns(study),
            "</div>",
        ]
    )


def _text(text: str) -> str:
    """Escaped, and free to break after each column of a schema."""
    return escape(text).replace("|", "|<wbr>")


def _figure(text: str) -> str:
    """What follows a comma goes below, which keeps a table with several queries narrow."""
    first, comma, second = escape(text).partition(", ")
    return f"{first}<br><small>{second}</small>" if comma else first


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], name_at: int, marked: Sequence[bool] = ()
) -> str:
    """``rows`` are HTML already."""

    def line(tag: str, cells: Iterable[str], is_marked: bool) -> str:
        kinds = {True: ' class="name"', False: ""}
        inner = "".join(f"<{tag}{kinds[at == name_at]}>{c}</{tag}>" for at, c in enumerate(cells))
        return f'<tr class="best">{inner}</tr>' if is_marked else f"<tr>{inner}</tr>"

    body = "".join(line("td", row, any(marked[at : at + 1])) for at, row in enumerate(rows))
    head = line("th", map(_text, header), False)
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _bars(study: Figures) -> str:
    stacks = study.stacks()
    parts = list(zip(stacks, colours(len(stacks)), strict=True))
    largest = max(each.size_bytes for each in study.layouts.values())
    keys = (
        f'<span class="key"><i style="background:{colour}"></i>{_text(name)}</span>'
        for (name, _), colour in parts
    )
    html = ["<h3>Bytes per column</h3>", f"<p>{''.join(keys)}</p>"]
    for at, (label, each) in enumerate(study.layouts.items()):
        pieces = "".join(
            f'<i style="width:calc((100% - 6em)*{sizes[at] / largest:.4f});background:{colour}" '
            f'title="{escape(name)}: {each.size(sizes[at])}"></i>'
            for (name, sizes), colour in parts
        )
        kind = "label best" if each is study.best else "label"
        html.append(f'<div class="{kind}">{label}: {_text(each.name)}</div>')
        html.append(f'<div class="bar">{pieces}&nbsp;{each.size(each.size_bytes)}</div>')
    return "".join(html)


def _scatter(study: Figures) -> str:
    found = points(study)
    right = max(size for _, size, _, _ in found) * 1.15
    low, high = min(p[2] for p in found) / 2, max(p[2] for p in found) * 2
    bottom, step = _TOP + _HEIGHT, read_ticks(right / 8, right / 2)[0]

    def x(size: float) -> str:
        return f"{_LEFT + _WIDTH * size / right:.1f}"

    def y(read: float) -> str:
        return f"{bottom - _HEIGHT * math.log(read / low, high / low):.1f}"

    shapes = [f'<path d="M{_LEFT} {_TOP}V{bottom}h{_WIDTH}" fill="none" stroke="currentColor"/>']
    for tick in read_ticks(low, high):
        shapes.append(f'<path d="M{_LEFT} {y(tick)}h{_WIDTH}" stroke="#8884"/>')
        place = f'x="{_LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end"'
        shapes.append(f"<text {place}>{size_text(tick)}</text>")
    for tick in range(0, int(right * 0.98), step):
        place = f'x="{x(tick)}" y="{bottom + 16}" text-anchor="middle"'
        shapes.append(f"<text {place}>{size_text(tick)}</text>")
    for label, size, read, colour in found:
        shapes.append(f'<circle cx="{x(size)}" cy="{y(read)}" r="5" fill="{colour}"/>')
        place = f'x="{x(size)}" y="{y(read)}" dy="-9" text-anchor="middle"'
        shapes.append(f"<text {place}>{label}</text>")
    shapes.append(
        f'<text x="{x(right / 2)}" y="{bottom + 36}" text-anchor="middle">file size</text>'
    )
    return (
        "<h3>Bytes read per query, against size</h3><p>Lower left is better.</p>"
        f'<svg viewBox="0 0 640 {bottom + 44}" role="img" aria-label="Bytes read against size">'
        f"{''.join(shapes)}</svg>"
    )


def _columns(study: Figures) -> str:
    def cell(layout: Layout, name: str) -> str:
        column = layout.columns.get(name)
        if column is None:
            return ""
        return f"{layout.size(column.size_bytes)}<br><small>{escape(column.encoding)}</small>"

    names, layouts = study.largest_columns(), study.layouts
    rows = [[_text(name), *(cell(each, name) for each in layouts.values())] for name in names]
    return (
        f"<details{' open' * (len(names) <= _OPEN_COLUMNS)}>"
        f"<summary>Size and encoding of {len(names)} columns</summary>"
        f"{_table(['column', *layouts], rows, 0)}</details>"
    )
