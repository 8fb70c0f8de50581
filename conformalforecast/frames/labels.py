"""Users' ids and categories as whole-number codes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.records import Saved


@dataclass(frozen=True)
class Labels(Saved):
    """Distinct values, whose position is their code. Codes never change once given."""

    values: Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.values)

    def name(self, code: int) -> str:
        return repr(self.values[code : code + 1].tolist()[0])

    def encode(self, distinct: Any, column: str) -> tuple[Array, Labels]:
        """The codes of distinct values, and these labels extended by the new ones, sorted."""
        import pandas as pd

        given = np.asarray(distinct)
        given = given.astype({"b": np.int64, "U": object}.get(given.dtype.kind, given.dtype))
        codes = pd.Index(self.values).get_indexer(given)
        new = np.flatnonzero(codes < 0)
        if not len(new):
            return codes, self
        try:
            new = new[np.argsort(given[new], kind="stable")]
            sorted([*self.values[:1], given[new[0]]])
        except TypeError:
            examples = [*self.values[:1].tolist(), *given[new[[0, -1]]].tolist()]
            raise InvalidInput(
                f"Column {column!r} mixes types, within a frame or between frames: {examples}. "
                "Give it one type everywhere."
            ) from None
        codes[new] = len(self) + np.arange(len(new))
        return codes, Labels(np.concatenate([self.values, given[new]]) if len(self) else given[new])
