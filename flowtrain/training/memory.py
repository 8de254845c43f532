"""Say what to change when memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowtrain.errors import OutOfMemoryError, what_ran_out_of_memory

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
    except (MemoryError, RuntimeError) as error:
        if not (place := what_ran_out_of_memory(error)):
            raise
        raise OutOfMemoryError(f"the {place} ran out of memory; {remedy}") from error
