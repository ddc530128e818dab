import threading
import time

import numpy as np
import pytest

import featurelung as fl
from featurelung.execution.parallel import attempt_images


def test_no_thread_works_on_after_its_pass_has_failed():
    images = [fl.LungImage(np.full((8, 8), number, np.uint8)) for number in range(32)]
    has_begun, finished = threading.Event(), []

    def write(image):
        if image.pixels[0, 0] == 0:
            has_begun.wait(10)
            raise OSError("No space left on device")
        has_begun.set()
        time.sleep(0.2)
        finished.append(image)

    with pytest.raises(OSError, match="No space"):
        attempt_images(write, images, n_jobs=2)
    n_finished = len(finished)
    time.sleep(0.5)
    assert len(finished) == n_finished > 0
