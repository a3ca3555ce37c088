"""Text formatting for messages and tables."""


def format_count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def format_option(name: str) -> str:
    """Format a reader option for a message that is shown to both CLI and Python users."""
    return f"--{name} ({name}= in Python)"


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, which a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def format_table(rows: list[list[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip()
        for name, *cells in rows
    )
