"""Say what to change when memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flowtrain.errors import OutOfMemoryError

IN_A_STEP = (
    "set train.micro_batch_size to fewer pairs at a time, which keeps the result, "
    "or lower train.batch_size or augment.crop"
)
IN_VALIDATION = "validation takes whole frames; validation.every=0 leaves it out"
IN_INFERENCE = "the network takes whole frames, so it needs smaller ones or a device with more memory"
IN_READING = "lower train.workers or train.batch_size"


@contextmanager
def explaining_memory_errors(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(f"the GPU ran out of memory; {remedy}") from error
    except (MemoryError, RuntimeError) as error:
        signs = ("can't allocate memory", "bad_alloc", "not enough memory")  # of torch's CPU allocators
        if any(sign in str(error) for sign in ("CUDA error: out of memory", "_ALLOC_FAILED")):
            raise OutOfMemoryError(f"the GPU ran out of memory; {remedy}") from error
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise OutOfMemoryError(f"the machine ran out of memory; {remedy}") from error
