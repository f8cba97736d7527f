"""A study as HTML. It takes its text colour from around it, so it suits light and dark themes."""

from collections.abc import Iterable, Sequence
from html import escape

from sortsplit._study_figures import Figures, Layout
from sortsplit._study_plot import svg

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
.ss-study svg{max-width:100%;height:auto}
.ss-study summary{cursor:pointer;margin:1.2em 0 .4em;font-weight:bold}
"""
_OPEN_COLUMNS = 15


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
            svg(study),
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
