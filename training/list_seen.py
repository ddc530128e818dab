"""List the hashes of the training files, so that the audit can tell when it is scoring them."""

from data import CT_SHARES, XRAY_SHARES, training_slices

from featurelung.segmentation.provenance import SEEN, short_digest

if __name__ == "__main__":
    paths = {
        item.image.source.path for name in CT_SHARES | XRAY_SHARES for item in training_slices(name)
    }
    SEEN.write_text("".join(f"{digest}\n" for digest in sorted(map(short_digest, paths))))
