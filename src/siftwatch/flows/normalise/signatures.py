"""Signature alerts, held until their flow is logged so that the analyst sees them beside it."""

from collections import OrderedDict

import polars as pl

MOST_FLOWS = 10_000  # Flows with alerts waiting; past that, the oldest loses its hints.
MOST_SIGNATURES = 5
_LONGEST_SIGNATURE = 200


class Signatures:
    def __init__(self, waiting: dict[str, list[str]]) -> None:
        self._waiting = OrderedDict((uid, list(names)) for uid, names in waiting.items())

    def saved(self) -> dict[str, list[str]]:
        return {uid: list(names) for uid, names in self._waiting.items()}

    def attach(self, events: pl.DataFrame, not_a_flow: pl.Expr | None) -> pl.DataFrame:
        """The events with `signatures`: for a flow, those of its earlier alerts, joined by `; `."""
        assert not_a_flow is not None
        uid, signature = pl.col("uid"), pl.col("signature")
        alerted = events.filter(signature.is_not_null())["uid"]
        alerted = pl.concat([alerted, pl.Series(list(self._waiting), dtype=pl.String)])
        concerned = (
            events.with_row_index("row")
            .filter(uid.is_in(alerted.implode()), signature.is_not_null() | ~not_a_flow)
            .select("row", uid, signature.str.head(_LONGEST_SIGNATURE))
        )
        hints: dict[int, str] = {}
        for row, flow, name in concerned.iter_rows():
            if name is not None:
                names = self._waiting.setdefault(flow, [])
                if name not in names and len(names) < MOST_SIGNATURES:
                    names.append(name)
                if len(self._waiting) > MOST_FLOWS:
                    self._waiting.popitem(last=False)
            elif flow in self._waiting:
                hints[row] = "; ".join(self._waiting.pop(flow))
        column = pl.Series("signatures", dtype=pl.String).clear(len(events))
        if hints:
            column = column.scatter(list(hints), list(hints.values()))
        return events.with_columns(column)
