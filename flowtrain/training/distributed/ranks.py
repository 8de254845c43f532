"""The processes of a run under torchrun, and what they tell each other. A lone process is rank 0 of 1."""

import logging
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. They use gloo, so none waits for a GPU."""

    rank: int = 0
    count: int = 1
    on_this_node: int = 1
    group: Any = None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, batch_size: int) -> range:
        """This rank's positions in the global batch."""
        if batch_size < self.count:
            raise FlowtrainError(
                f"train.batch_size={batch_size} is shared among all ranks, and leaves some of the "
                f"{self.count} with no pair; use at most {batch_size} ranks, or a larger batch"
            )
        return range(self.rank * batch_size // self.count, (self.rank + 1) * batch_size // self.count)

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def gather_rare(self, value: Value | None) -> list[Value]:
        """The values that are not None. When there are none, it costs one small message."""
        if self.count > 1:
            has_any = torch.tensor([value is not None], dtype=torch.int32)
            dist.all_reduce(has_any, group=self.group)
            if not has_any:
                return []
        return [one for one in self.gather(value) if one is not None]

    def of_first(self, value: Value) -> Value:
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values, 0, self.group)
        return values[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """A FlowtrainError on one rank is raised on all, so that none is left waiting."""
        fault = None
        try:
            yield
        except FlowtrainError as error:
            fault = error
        for error_of_any in self.gather_rare(fault):
            raise shared(error_of_any)


def shared(error: FlowtrainError) -> FlowtrainError:
    """Marks an error that every rank raises at the same point, which only the first then reports."""
    vars(error)["on_all_ranks"] = True
    return error


def is_shared(error: BaseException) -> bool:
    return bool(vars(error).get("on_all_ranks"))


def own_rank() -> int:
    return int(os.environ["RANK"]) if _count() > 1 else 0


def launcher() -> str | None:
    """Names the torchrun process that started this one. It is the same after torchrun's own restart."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    parent = psutil.Process(os.getppid())
    # torchrun's restart count cannot serve: it also rises when the first attempt was refused.
    return f"{platform.node()}/{parent.pid}/{parent.create_time():.0f}"


def _count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


@contextmanager
def join_ranks(device_name: str, timeout_minutes: float) -> Iterator[tuple[Ranks, torch.device]]:
    if _count() == 1:
        yield Ranks(), choose_device(device_name)
        return
    on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    device = _own_device(device_name, on_this_node)
    log = logging.getLogger("flowtrain")
    level = log.level
    try:
        # Longer than the loader's limit, so that a rank whose storage is stuck can still say so.
        group = _connect(device, timedelta(minutes=timeout_minutes + 1))
        ranks = Ranks(own_rank(), _count(), on_this_node, group)
        if not ranks.is_first:
            log.setLevel(logging.ERROR)
        try:
            yield ranks, device
        except FlowtrainError as error:
            if is_shared(error):
                dist.barrier(group)  # torchrun ends the others as soon as one has failed
            raise
        dist.barrier(group)
        dist.destroy_process_group()
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            raise
        raise FlowtrainError(_explain_lost_rank(str(error), timeout_minutes)) from error
    finally:
        log.setLevel(level)


def _own_device(name: str, on_this_node: int) -> torch.device:
    if name.startswith("cuda:") and on_this_node > 1:
        raise FlowtrainError(
            f"device={name} would put this node's {on_this_node} ranks on one GPU; "
            "set device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
        )
    if name not in ("auto", "cuda") or not torch.cuda.is_available():
        return choose_device(name)
    if on_this_node > (gpus := torch.cuda.device_count()):
        raise FlowtrainError(
            f"this node has {on_this_node} ranks and {gpus} GPU(s); lower --nproc-per-node, or set device=cpu"
        )
    return choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")


def _connect(device: torch.device, timeout: timedelta) -> Any:
    """Returns the group for the hosts' messages. The default group is for the gradients."""
    try:
        store, rank, count = next(rendezvous("env://", timeout=timeout))
    except ValueError as error:
        raise FlowtrainError(f"RANK and WORLD_SIZE are set, as by torchrun, but: {error}") from error
    store.set_timeout(timeout)
    name = _agree_on_a_new_name(store, rank, count, timeout)
    store = dist.PrefixStore(name, store)  # type: ignore[attr-defined]
    _check_devices_alike(store, rank, count, device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    try:
        dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=timeout)
        dist.all_reduce(torch.zeros(1, device=device))  # NCCL connects only at its first use
        return dist.new_group(backend="gloo", timeout=timeout)
    except RuntimeError as error:
        raise FlowtrainError(
            f"the ranks could not connect: {error}\nSet GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the "
            "network interface that joins the nodes"
        ) from error


def _check_devices_alike(store: Any, rank: int, count: int, device: torch.device) -> None:
    """With device=auto, a node whose GPU has failed would wait in gloo for ranks that are in NCCL."""
    store.set(f"device/{rank}", f"{device.type} on {platform.node()}")
    found = sorted({store.get(f"device/{other}").decode() for other in range(count)})
    if len({one.split()[0] for one in found}) > 1:
        raise FlowtrainError(f"the ranks need one kind of device, and have {', '.join(found)}")


def _agree_on_a_new_name(store: Any, rank: int, count: int, timeout: timedelta) -> str:
    """torchrun can keep its store across a restart, where ranks would find their dead peers' addresses."""
    own = uuid.uuid4().hex
    if rank:
        store.set(f"flowtrain/asks/{rank}", own)
        name: str = store.get(f"flowtrain/answer/{own}").decode()
        store.add(f"flowtrain/agreed/{name}", 1)
        return name
    deadline = time.monotonic() + timeout.total_seconds()
    while store.add(f"flowtrain/agreed/{own}", 0) < count - 1:
        if time.monotonic() > deadline:
            raise dist.DistError("timed out")
        for other in range(1, count):  # some of these questions are the dead ranks'
            store.set(f"flowtrain/answer/{store.get(f'flowtrain/asks/{other}').decode()}", own)
        time.sleep(0.02)
    return own


def _explain_lost_rank(message: str, timeout_minutes: float) -> str:
    if "NCCL" in message:  # its cause comes last, and may be a timeout of its own
        return message.strip()
    if "timed out" in message.lower() or "timeout" in message.lower():
        return f"another rank did not answer within train.timeout_minutes={timeout_minutes:g}"
    cause = message.partition("\n")[0].rpartition("] ")[2].partition(". ")[0].strip(": ")
    return f"lost touch with another rank ({cause}); its own output says why, unless it was killed"
