"""Text that a spreadsheet shows and never runs, and the way back."""

import polars as pl

# A formula can hide behind white space, and readers trim it, so that is guarded too.
# A terminal obeys control characters, so those are spelt out, as is what looks like that spelling.
_CONTROLS = [*range(9), 11, 12, *range(14, 32), *range(127, 160), *range(0x202A, 0x202F)]
_CONTROLS += range(0x2066, 0x206A)
_SPELLED = {chr(code): f"\\u{{{code:x}}}" for code in _CONTROLS} | {"\\u{": "\\u{5c}u{"}
_RISKY = rf"^'*[=+\-@＝＋－＠\s]|\s$|[{''.join(map(chr, _CONTROLS))}]|\\u\{{"


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame for `write_csv`, with an apostrophe before any text that could be a formula.

    Such text has its control characters spelt like `\\u{1b}`. The readers undo both.
    """
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    names = pl.Series(frame.columns, dtype=pl.String)
    safe = frame.with_columns(
        _guarded(pl.lit(cells).cast(pl.String)).alias(cells.name) for cells in frame.select(text)
    )
    return safe.rename(
        dict(zip(names, pl.select(_guarded(pl.lit(names))).to_series(), strict=True))
    )


def _guarded(text: pl.Expr) -> pl.Expr:
    risky = pl.when(text.str.contains(_RISKY)).then(text)
    return pl.coalesce("'" + risky.str.replace_many(_SPELLED), text)


def as_typed(text: pl.Expr, nulls: list[str]) -> pl.Expr:
    """A CSV cell's value: exactly what follows a guard, or else the cell without its padding."""
    rest = text.str.strip_prefix("'")
    guarded = text.str.starts_with("'") & rest.str.contains(_RISKY)
    rest = rest.str.replace_many(list(_SPELLED.values()), list(_SPELLED))
    return pl.when(guarded).then(rest).otherwise(text.str.strip_chars().replace(["", *nulls], None))
