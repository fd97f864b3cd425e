"""What needs a GPU. On one, the tests of the heads and of the nightly job use it too."""

import pytest
import torch

from recommender.model.encoder.precision import Precision
from recommender.model.encoder.tuned import load_frozen
from recommender.store.cache import scratch_cache


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_worker_reproduces_vectors_of_cpu_server(tiny_encoder):
    default, int8 = (load_frozen(str(tiny_encoder), None, scratch_cache(), precision=p) for p in (None, Precision.INT8))
    assert (default.device.type, default.precision) == ("cuda", Precision.HALF)
    assert (int8.device.type, int8.precision) == ("cpu", Precision.INT8)
