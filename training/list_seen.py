"""List the hashes of the training files, so that the audit can tell when it is scoring them."""

import whole_scans
from data import CT_SHARES, TUMOURS, XRAY_SHARES, training_images

from featurelung.segmentation.provenance import SEEN, lines_of

if __name__ == "__main__":
    names = [*CT_SHARES, TUMOURS, *XRAY_SHARES]
    images = [image for name in names for image in training_images(name)]
    images += whole_scans.training_scans()
    lines = {line for image in images for line in lines_of(image)}
    SEEN.write_text("".join(f"{line}\n" for line in sorted(lines)))
