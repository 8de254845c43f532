"""Connect the processes that torchrun has started, and give each its device."""

import logging
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from flowtrain.devices import choose_device
from flowtrain.errors import FlowtrainError
from flowtrain.training.distributed.ranks import Ranks


def rank_from_environment() -> int:
    return int(os.environ["RANK"]) if _world_size() > 1 else 0


def launcher_id() -> str | None:
    """Identify the torchrun process that started this one. It stays the same when torchrun restarts us."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    parent = psutil.Process(os.getppid())
    # torchrun's restart count cannot serve: it also rises when the first attempt was refused.
    return f"{platform.node()}/{parent.pid}/{parent.create_time():.0f}"


def _world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


@contextmanager
def join_ranks(device_name: str, timeout_minutes: float) -> Iterator[tuple[Ranks, torch.device]]:
    """Yield the run's ranks, and this rank's device. Only rank 0 logs anything but errors meanwhile."""
    if _world_size() == 1:
        yield Ranks(), choose_device(device_name)
        return
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    device = _own_device(device_name, local_world_size)
    log = logging.getLogger("flowtrain")
    level = log.level
    try:
        # Longer than the loader's limit, so that a rank whose storage is stuck can still say so.
        group = _connect(device, timedelta(minutes=timeout_minutes + 1))
        ranks = Ranks(rank_from_environment(), _world_size(), local_world_size, group)
        if not ranks.is_main:
            log.setLevel(logging.ERROR)
        try:
            yield ranks, device
        except FlowtrainError as error:
            if error.on_all_ranks:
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


def _own_device(name: str, local_world_size: int) -> torch.device:
    if name.startswith("cuda:") and local_world_size > 1:
        raise FlowtrainError(
            f"device={name} would put this node's {local_world_size} ranks on one GPU; "
            "set device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
        )
    if name not in ("auto", "cuda") or not torch.cuda.is_available():
        return choose_device(name)
    if local_world_size > (gpus := torch.cuda.device_count()):
        raise FlowtrainError(
            f"this node has {local_world_size} ranks and {gpus} GPU(s); "
            "lower --nproc-per-node, or set device=cpu"
        )
    return choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")


def _connect(device: torch.device, timeout: timedelta) -> Any:
    """Set up the default group, for gradients, and return a gloo group, for messages between the hosts."""
    try:
        store, rank, world_size = next(rendezvous("env://", timeout=timeout))
    except ValueError as error:
        raise FlowtrainError(f"RANK and WORLD_SIZE are set, as by torchrun, but: {error}") from error
    store.set_timeout(timeout)
    name = _agree_on_a_new_name(store, rank, world_size, timeout)
    store = dist.PrefixStore(name, store)  # type: ignore[attr-defined]
    _check_devices_alike(store, rank, world_size, device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    try:
        dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=timeout)
        dist.all_reduce(torch.zeros(1, device=device))  # NCCL connects only at its first use
        return dist.new_group(backend="gloo", timeout=timeout)
    except RuntimeError as error:
        raise FlowtrainError(
            f"the ranks could not connect: {error}\nSet GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the "
            "network interface that joins the nodes"
        ) from error


def _check_devices_alike(store: Any, rank: int, world_size: int, device: torch.device) -> None:
    """With device=auto, a node whose GPU has failed would wait in gloo for ranks that are in NCCL."""
    store.set(f"device/{rank}", f"{device.type} on {platform.node()}")
    found = sorted({store.get(f"device/{other}").decode() for other in range(world_size)})
    if len({one.split()[0] for one in found}) > 1:
        raise FlowtrainError(f"the ranks need one kind of device, and have {', '.join(found)}")


def _agree_on_a_new_name(store: Any, rank: int, world_size: int, timeout: timedelta) -> str:
    """torchrun can keep its store across a restart, where ranks would find their dead peers' addresses."""
    own = uuid.uuid4().hex
    if rank:
        store.set(f"flowtrain/asks/{rank}", own)
        name: str = store.get(f"flowtrain/answer/{own}").decode()
        store.add(f"flowtrain/agreed/{name}", 1)
        return name
    deadline = time.monotonic() + timeout.total_seconds()
    while store.add(f"flowtrain/agreed/{own}", 0) < world_size - 1:
        if time.monotonic() > deadline:
            raise dist.DistError("timed out")
        for other in range(1, world_size):  # some of these questions are the dead ranks'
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
