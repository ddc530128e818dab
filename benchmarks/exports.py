"""The forms in which people hold one CT slice."""

import numpy as np


def saved_forms(hounsfield):
    """Return HU + 1024, 0..1, min-max bytes, a lung window, and two kinds of padding."""
    values = hounsfield.astype(np.float32)
    is_padding = np.hypot(*(np.indices(values.shape) - len(values) / 2)) > len(values) / 2
    unit = (values - values.min()) / np.ptp(values)
    return [
        values + 1024,
        unit,
        np.rint(255 * unit).astype(np.uint8),
        np.rint(255 * np.clip((values + 1350) / 1500, 0, 1)).astype(np.uint8),
        np.where(is_padding, -3024, values),
        np.where(is_padding, -2000, values + 1024),
    ]
