"""Which of two classes is the disease."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

# Labels that state the absence of disease outright. "benign" does so only beside no such label.
_HEALTHY = (
    {"normal", "healthy", "clear", "control", "negative", "no finding", "no", "false", "0"},
    {"benign"},
)


def known_positive(classes: Sequence[Any], positive: Any = None) -> int | None:
    """Return the position of `positive`, or of the rival of a class that calls itself healthy.

    Only a whole label counts, or what is left of it without the words that both have: "non-normal"
    and "clear cell" are not healthy. `None` means that neither the caller nor the labels say.
    """
    if positive is not None:
        if positive not in classes:
            raise ValueError(f"The positive class {positive!r} is not among {list(classes)}.")
        return list(classes).index(positive)
    if len(classes) > 2:
        return None
    whole = [_words(label) for label in classes]
    shared = set.intersection(*map(set, whole)) if len(whole) == 2 else set()
    own = [[word for word in words if word not in shared] for words in whole]
    for names in _HEALTHY:
        for phrases in (whole, own):
            is_healthy = [" ".join(words) in names for words in phrases]
            if sum(is_healthy) == 1:
                return 1 - is_healthy.index(True)
    return None


def reported_positive(classes: Sequence[Any], positive: Any = None) -> int | None:
    """Return the position of the class that sensitivity is about; `None` where it is a mean."""
    known = known_positive(classes, positive)
    if known is not None or len(classes) > 2:
        return known
    # Labels such as "covid" and "non-covid" are about the first, be it the disease or not.
    is_negated = ["non" in _words(label) for label in classes]
    return 0 if is_negated == [False, True] else len(classes) - 1


def _words(label: Any) -> list[str]:
    """Split "CT_NoFinding" into "ct", "no" and "finding"."""
    text = str(label).removesuffix(".0")
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", text).lower().split()
