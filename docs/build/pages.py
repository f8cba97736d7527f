"""MkDocs hooks: the README is the site's first page, and ``--help`` fills the page of commands."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from sortsplit.cli import main


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = Path(config.docs_dir).with_name("README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, page: Page, **_more: Any) -> str:
    if page.file.src_uri != "reference/commands.md":
        return markdown
    root = click.Context(main, info_name="sortsplit", terminal_width=78, **main.context_settings)
    return "\n\n".join([markdown, *help_texts(root)])


def help_texts(context: click.Context) -> Iterator[str]:
    heading = "###" if context.parent else "##"
    yield f"{heading} {context.command_path}\n\n```text\n{context.get_help()}\n```"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            assert command is not None
            yield from help_texts(click.Context(command, context, name))
