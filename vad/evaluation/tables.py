"""Formatting rows of text as a Markdown, LaTeX or CSV table. Users' names stay text in each."""

import re
from collections.abc import Sequence

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\N{EN DASH}": "--"},
}


def escape_markdown(text: str) -> str:
    """Brackets and underscores are escaped only where they could start a link or emphasis."""
    return re.sub(r"[\\`*|<>&~$@#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:])", r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPES))
    return re.sub(r"(?<![\w-])-(?=[0-9])", "$-$", escaped)


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    cells = [list(map(escape_markdown, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def format_latex_cell(lines: Sequence[str], is_bold: bool = False) -> str:
    """Later lines are set smaller under the first, so that intervals do not widen the table."""
    first_line, *other_lines = map(escape_latex, lines)
    first_line = f"\\textbf{{{first_line}}}" if is_bold else first_line
    if not other_lines:
        return first_line
    stacked = "".join(f"\\\\[-0.4ex]{{\\scriptsize {line}}}" for line in other_lines)
    return f"\\begin{{tabular}}[t]{{@{{}}c@{{}}}}{first_line}{stacked}\\end{{tabular}}"


def format_latex_table(
    label_headings: Sequence[str], column_groups: dict[str, list[str]], rows: Sequence[Sequence[str]]
) -> str:
    """A booktabs table with two header rows. The cells of `rows` are LaTeX already."""
    group_headings, rules = [], []
    start = len(label_headings) + 1
    for title, headings in column_groups.items():
        group_headings.append(f"\\multicolumn{{{len(headings)}}}{{c}}{{{escape_latex(title)}}}")
        rules.append(f"\\cmidrule(lr){{{start}-{start + len(headings) - 1}}}")
        start += len(headings)
    value_headings = [heading for headings in column_groups.values() for heading in headings]

    def format_row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            f"\\begin{{tabular}}{{{'l' * len(label_headings)}{'c' * len(value_headings)}}}",
            r"\toprule",
            format_row([""] * len(label_headings) + group_headings),
            " ".join(rules),
            format_row(list(map(escape_latex, [*label_headings, *value_headings]))),
            r"\midrule",
            *map(format_row, rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
