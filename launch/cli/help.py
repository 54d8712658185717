"""The layout of `--help`: options under headings, and examples at the end."""

import click

from fedrig.launch.cli.examples import EXAMPLES

_NAME_WIDTH = 26  # the same in every section, so that their texts line up
_GENERAL = "Options"
# The options that are not settings, by heading. A setting's heading is its topic.
_HEADINGS = {
    "Where the nodes run": (
        "processes",
        "hosts",
        "slurm",
        "slurm_args",
        "listen",
        "wait",
        "lobby",
        "spare",
    ),
    "Watching": ("watch", "watch_on", "pace"),
}


def write_section(
    formatter: click.HelpFormatter, heading: str, rows: list[tuple[str, str]]
) -> None:
    """Writes names and their texts in two columns, under a heading."""
    with formatter.section(heading):
        padded = [(name.ljust(_NAME_WIDTH), text) for name, text in rows]
        formatter.write_dl(padded, col_max=_NAME_WIDTH)


class SectionedCommand(click.Command):
    """A command with so many options that its help groups them under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The general options, then the settings by topic, then the other headings."""
        from fedrig.launch.cli.reference import all_settings

        headings = {each.key: each.topic for each in all_settings() if each.option}
        headings |= {name: heading for heading, names in _HEADINGS.items() for name in names}
        options = {
            str(option.name): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        sections = {_GENERAL: [row for name, row in options.items() if name not in headings]}
        for name, heading in headings.items():
            if name in options:
                sections.setdefault(heading, []).append(options[name])
        for heading, rows in sections.items():
            write_section(formatter, heading, rows)


def add_examples(command: click.Command, name: str) -> None:
    """Ends the help of a command, and of each of its subcommands, with any `EXAMPLES` of it."""
    if blocks := [f"  # {purpose}\n  {line}" for purpose, line in EXAMPLES.get(name, {}).items()]:
        # click wraps each paragraph, unless it begins with \b.
        command.epilog = "\b\nExamples:\n" + "\n\n\b\n".join(blocks)
    if isinstance(command, click.Group):
        for inner_name, inner in command.commands.items():
            add_examples(inner, f"{name} {inner_name}")
