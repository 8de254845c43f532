"""Say what to change when the steps wait for their data."""

from flowtrain.devices import usable_cores
from flowtrain.profiling.phases import SET_APART
from flowtrain.profiling.records import EpochRecord

_MOST_FRACTION = 0.1  # of the epoch
_BUSY_FRACTION = 0.6  # of the workers' time


def advise_on_data_wait(record: EpochRecord, workers: int) -> str | None:
    seconds = sum(value for name, value in record.phase_seconds.items() if name not in SET_APART)
    waited = record.phase_seconds["data_wait"]
    if waited <= _MOST_FRACTION * seconds:
        return None
    if not workers:
        advice = "train.workers=2 reads ahead during the steps, if cores are free for it"
    elif record.worker_cpu_seconds < _BUSY_FRACTION * min(workers, usable_cores()) * seconds:
        advice = "the workers mostly waited too; copy the data to a local disk, or raise train.workers"
    elif workers + 1 < usable_cores():
        advice = f"the workers were busy; raise train.workers from {workers}"
    else:
        advice = f"train.workers={workers} keeps all {usable_cores()} cores busy; give the job more cores"
    return f"data wait is {waited / seconds:.0%} of this epoch: {advice}"
