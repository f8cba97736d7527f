"""Messages name an option as a keyword. A command spells it as its own flag."""

import ast
import re
import shlex

import click

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_VALUE = rf"{_QUOTED}|'[^'\n]*'|\[[^\]\n]*\]|\{{[^}}\n]*\}}|True|None|\d+(?![\w/])"
# Text in quotes or braces is the user's own, and so is a path such as /data/window=5/.
_KEYWORD = re.compile(
    rf"{_QUOTED}|\{{[^}}\n]*\}}|(?<![^\s(])(?P<name>[a-z_]+)=(?:(?P<value>{_VALUE})|(?![^\s,;.)]))"
)


def _typed(flag: str, value: object) -> str:
    match value:
        case True:
            return flag
        case None:
            return f"{flag} none"
        case dict():
            return " ".join(_typed(flag, f"{key}={item}") for key, item in value.items())
        case list():
            return " ".join(_typed(flag, item) for item in value)
    text = str(value)
    return f"{flag} {shlex.quote(text) if text.isprintable() else repr(text)}"


def with_flags(message: str, command: click.Command | None) -> str:
    """``message``, with ``time_unit="s"`` as ``--time-unit s`` where the command has that flag."""
    options = (p for p in getattr(command, "params", ()) if isinstance(p, click.Option))
    flags = {option.name: option.opts[0] for option in options}

    def spelled(found: re.Match[str]) -> str:
        if found["name"] not in flags:
            return found[0]
        flag, value = flags[found["name"]], found["value"]
        try:
            return flag if value is None else _typed(flag, ast.literal_eval(value))
        except (SyntaxError, ValueError):
            return f"{flag} {value}"

    return _KEYWORD.sub(spelled, message)
