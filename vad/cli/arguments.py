"""Hiding network addresses from the argument parser, whose error messages would print their passwords."""

import re
from typing import Any

import typer
from typer.core import TyperGroup

from vad.core.addresses import REDACTED, is_address


class AddressHidingGroup(TyperGroup):
    """Replaces each address with a placeholder. Only a parameter that takes an address gets it back."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        hidden_args = []
        for argument in args:
            option, separator, value = argument.partition("=")
            prefix, value = (f"{option}=", value) if separator and re.fullmatch("--[a-z-]+", option) else ("", argument)
            if is_address(value):
                placeholder = REDACTED + " " * len(ctx.meta)
                ctx.meta[placeholder] = value
                value = placeholder
            hidden_args.append(prefix + value)
        return super().parse_args(ctx, hidden_args)


def reveal_address(context: typer.Context, argument: str) -> str:
    return context.meta.get(argument, argument)
