"""Text on its way into a CSV file."""


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless a quote comes first."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell
