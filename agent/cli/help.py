"""`--help` with its options under headings."""

from collections import defaultdict
from functools import partial
from typing import Any

import click


class _HeadedOption(click.Option):
    def __init__(self, *args: Any, heading: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.heading = heading


def options_under(heading: str) -> Any:
    """Like `click.option`, for the options that a `HeadedCommand` lists under `heading`."""
    return partial(click.option, cls=_HeadedOption, heading=heading)


class HeadedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Options=[])
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections[getattr(parameter, "heading", "Options")].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
