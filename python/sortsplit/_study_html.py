"""A study as HTML. It takes its text colour from around it, so it suits light and dark themes."""

from collections.abc import Sequence
from html import escape

from sortsplit import _study_text
from sortsplit._display import counted
from sortsplit._study_figures import Figures, Layout
from sortsplit._study_plot import svg

_STYLE = """
.ss-study{line-height:1.45;max-width:72em}
.ss-study h2{font-size:1.1em;margin:1.6em 0 .4em}
.ss-study p,.ss-study li{overflow-wrap:anywhere;margin:.3em 0}
.ss-study .decision{border-left:4px solid #d55e00;padding:.4em 1em;background:#8881}
.ss-study .decision p:first-child{font-size:1.2em}
.ss-study pre{white-space:pre-wrap;overflow-wrap:anywhere;margin:.5em 0}
.ss-study .scroll{overflow-x:auto}
.ss-study table{border-collapse:collapse;table-layout:auto;font-variant-numeric:tabular-nums}
.ss-study table td,.ss-study table th{padding:.25em .55em;text-align:right;white-space:nowrap;
 vertical-align:top;border-bottom:1px solid #8884}
.ss-study table .name{text-align:left;white-space:normal;overflow-wrap:anywhere;min-width:14em}
.ss-study table td:first-child{text-align:left}
.ss-study .best{font-weight:bold}
.ss-study small{opacity:.7}
.ss-study svg{max-width:100%;height:auto;margin-top:1.5em}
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
        f"<h1>Compression study</h1>{fragment(study)}</body></html>\n"
    )


def fragment(study: Figures) -> str:
    """The decision, the source, the tables, the findings, the charts and the columns."""
    best, *rest = _study_text.decision(study)
    shown = study.few_layouts()
    reads = _table(*_study_text.reads(study))
    findings = "".join(f"<li>{_text(note)}</li>" for note in _study_text.findings(study))
    return "".join(
        [
            f'<style>{_STYLE}</style><div class="ss-study"><div class="decision">',
            f'<p class="best">{_text(best)}</p>',
            *(f"<p>{_text(line)}</p>" for line in rest),
            *(f"<pre>{escape(command)}</pre>" for command in _study_text.commands(study)),
            f"</div><h2>The data</h2>{_table(_study_text.facts(study), [])}",
            f"<h2>Sizes</h2>{_table(*_study_text.sizes(study))}",
            f"<h2>Bytes that queries read</h2>{reads}" if study.queries else "",
            f"<h2>Findings</h2><ul>{findings}</ul>{svg(study)}{_columns(study, shown)}</div>",
        ]
    )


def _text(text: str) -> str:
    """Escaped, and free to break after each column of a schema. A further line is set small."""
    first, _, second = escape(text).replace("|", "|<wbr>").partition("\n")
    return f"{first}<br><small>{second}</small>" if second else first


def _table(rows: Sequence[Sequence[str]], header: Sequence[str]) -> str:
    """The last column is text of any length, and goes second. A row labelled with * is bold."""

    def line(tag: str, row: Sequence[str]) -> str:
        label, *figures, name = map(_text, row)
        cells = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
        kind = ' class="best"' * label.endswith("*")
        return f'<tr{kind}><{tag}>{label}</{tag}><{tag} class="name">{name}</{tag}>{cells}</tr>'

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'


def _columns(study: Figures, layouts: dict[str, Layout]) -> str:
    def cell(layout: Layout, name: str) -> str:
        column = layout.columns.get(name)
        if column is None:
            return ""
        encoding = column.encoding if "+" not in column.encoding else "mixed"
        return f"{layout.size(column.size_bytes)}\n{encoding}"

    names = study.largest_columns()
    rows = [["", *(cell(each, name) for each in layouts.values()), name] for name in names]
    return (
        f"<details{' open' * (len(names) <= _OPEN_COLUMNS)}>"
        f"<summary>Size and encoding of {counted(len(names), 'column')}</summary>"
        f"{_table(rows, ['', *layouts, 'column'])}</details>"
    )
