"""List the hashes of the training files, so that the audit can tell when it is scoring them."""

from data import CT_SHARES, TUMOURS, XRAY_SHARES, training_images

from featurelung.segmentation.provenance import SEEN, short_digest

if __name__ == "__main__":
    names = [*CT_SHARES, TUMOURS, *XRAY_SHARES]
    paths = {image.source.path for name in names for image in training_images(name)}
    SEEN.write_text("".join(f"{digest}\n" for digest in sorted(map(short_digest, paths))))
