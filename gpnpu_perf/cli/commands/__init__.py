"""A module per command. Each has `PANEL`, and a `command` function or a Typer `group`."""
