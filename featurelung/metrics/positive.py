"""Which of two classes is the disease."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

# Words that mark the negative class, the surest first.
_NEGATIVE_WORDS = (
    "normal|healthy|clear(?! cell)|controls?|neg|negative|none|absent|false|not?|0",
    r"benign|non\w*",
)


def stated_positive(classes: Sequence[Any], positive: Any = None) -> int | None:
    """Return the position of `positive`, or of the class whose rival is named as the healthy one.

    `None` means that neither the caller nor the labels say.
    """
    if positive is not None:
        if positive not in classes:
            raise ValueError(f"The positive class {positive!r} is not among {list(classes)}.")
        return list(classes).index(positive)
    if len(classes) > 2:
        return None
    phrases = [_in_words(label) for label in classes]
    for words in _NEGATIVE_WORDS:
        is_negative = [bool(re.search(rf"\b({words})\b", phrase)) for phrase in phrases]
        if sum(is_negative) == 1:
            return 1 - is_negative.index(True)
    return None


def reported_positive(classes: Sequence[Any], positive: Any = None) -> int | None:
    """Return the position of the class that sensitivity is about; `None` where it is a mean."""
    stated = stated_positive(classes, positive)
    return len(classes) - 1 if stated is None and len(classes) <= 2 else stated


def _in_words(label: Any) -> str:
    """Spell "CT_NonCOVID" as "ct non covid", so that a word counts wherever it stands."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", str(label).removesuffix(".0")).lower()
