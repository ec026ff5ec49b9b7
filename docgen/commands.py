"""The commands and their options, from click."""

import inspect
import textwrap
from collections.abc import Iterator

import click

from berthctl.main import main
from docgen.markdown import code, described, fenced, link_to, prose, table


def blocks() -> Iterator[str]:
    root = click.Context(main, info_name="berth")
    summaries = (
        (link_to(f"berth {name}"), prose(main.commands[name].short_help or "")) for name in sorted(main.commands)
    )
    yield table(("Command", "What it does"), summaries)
    yield from blocks_of(root)


def blocks_of(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    yield f"## {path}"
    yield fenced("text", " ".join((path, *command.collect_usage_pieces(context))))
    for paragraph in inspect.cleandoc(described(path, command.help)).split("\n\n"):
        if paragraph.startswith("\b\n"):  # click's mark for lines that are not to be wrapped.
            title, _, lines = paragraph.removeprefix("\b\n").partition("\n")
            yield from (title, fenced("sh", textwrap.dedent(lines)))
        else:
            yield prose(paragraph)
    if options := [each for each in command.params if isinstance(each, click.Option) and not each.hidden]:
        yield table(("Option", "Default", "Description"), (_row(option, context) for option in options))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            _, child, _ = command.resolve_command(context, [name])  # Only this imports one of Berth's commands.
            assert child
            yield from blocks_of(click.Context(child, context, name, **child.context_settings))


def _row(option: click.Option, context: click.Context) -> tuple[str, str, str]:
    spelling, _ = option.get_help_record(context) or ("", "")
    extra = option.get_help_extra(context)
    sentences = [prose(described(f"{context.command_path} {option.opts[-1]}", option.help))]
    sentences += [f"The range is {code(extra['range'])}."] if "range" in extra else []
    sentences += [f"The environment variable {code(name)} sets it too." for name in extra.get("envvars", ())]
    return code(spelling), "required" if option.required else code(extra.get("default", "")), " ".join(sentences)
