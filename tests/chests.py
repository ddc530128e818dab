"""A chest of ellipsoids, whose every mask and density is known."""

import numpy as np

SHAPE, SPACING = (40, 64, 96), (6.0, 4.0, 4.0)
VOXEL_ML = 0.096


def ball(centre, radii):
    axes = np.ogrid[tuple(map(slice, SHAPE))]
    radii = np.broadcast_to(radii, 3)
    return sum(((a - c) / r) ** 2 for a, c, r in zip(axes, centre, radii, strict=True)) < 1


BODY = ball((20, 32, 48), (1000, 28, 44))
RIGHT, LEFT = ball((24, 32, 28), (13, 20, 15)), ball((24, 32, 68), (13, 20, 15))


def chest(lung, gas=False, density=-850):
    return np.select([gas & BODY, lung, BODY], [-1000, density, 40], -1000).astype(np.int16)


def plain_densities(values):
    return {
        "mean_hu": values.mean(),
        **{f"laa{limit}": np.mean(values < -limit) for limit in (960, 950, 910, 856)},
        "p15_hu": np.percentile(values, 15),
        "haa": np.mean((values >= -600) & (values <= -250)),
        "bullous_share": np.mean(values < -950),
        "aerated_share": np.mean((values >= -950) & (values < -500)),
        "poorly_aerated_share": np.mean((values >= -500) & (values < -100)),
        "non_aerated_share": np.mean(values >= -100),
    }
