"""Text that a spreadsheet shows and never runs, and the way back."""

import polars as pl

# A formula can hide behind white space, and readers trim it, so that is guarded too.
_RISKY = r"^'*[=+\-@＝＋－＠\s]|\s$"


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame for `write_csv`, with an apostrophe before any text that could be a formula.

    The readers take the apostrophe off again.
    """
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    names = pl.Series(frame.columns, dtype=pl.String)
    safe = frame.with_columns(_guarded(text.cast(pl.String)).name.keep())
    return safe.rename(
        dict(zip(names, pl.select(_guarded(pl.lit(names))).to_series(), strict=True))
    )


def _guarded(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.str.contains(_RISKY)).then(text).otherwise("'" + text)


def as_typed(text: pl.Expr, nulls: list[str]) -> pl.Expr:
    """A CSV cell's value: exactly what follows a guard, or else the cell without its padding."""
    rest = text.str.strip_prefix("'")
    guarded = text.str.starts_with("'") & rest.str.contains(_RISKY)
    return pl.when(guarded).then(rest).otherwise(text.str.strip_chars().replace(["", *nulls], None))
