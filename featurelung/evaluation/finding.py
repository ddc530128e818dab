"""One thing that an evaluation has to say."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One sentence of the audit, and whether it casts doubt on the scores."""

    check: str
    sentence: str
    is_warning: bool = False
    value: float = math.nan
    model: str | None = None
