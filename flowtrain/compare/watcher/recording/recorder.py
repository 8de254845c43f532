"""Record what the first steps compute.

Each side makes its own weights and reads its own batches. Once a tensor of B's is recorded, B goes on with
A's gradients and updated weights. So no difference carries on into the next step, and Adam cannot magnify the
rounding of a tiny gradient. A key is "STEP/KIND/NAME"; compare/analysis/tensors.py lists the kinds.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..modules import Modules, hook_every_module
from ..protocol import Job
from ..steps import Listener, is_capturing, own_rank
from .precision import compute_exactly
from .tensors import Entry, Store, describe, leaves, snapshot
from .weights import OptimizerSettings, UntrainedWeights, weights_by_optimizer

_STEPS = 2  # the second shows the optimizer's memory, and gradients that pass through weights begun at zero
_MOST_STEPS = 12  # to wait for an optimizer that steps rarely, as a GAN's generator may
_MOST_TRIES = 24  # a float16 loss scale starts so high that the first gradients overflow
_PERTURBATION = 2.0**-21  # a few float32 rounding errors
_STORED_BATCHES = 4  # later ones only get a digest
_SAMPLE = 2**16  # numbers kept of an activation


class Recorder(Listener):
    def __init__(self, job: Job) -> None:
        self.is_active = True
        self._job, self._store = job, Store(f"{job.scratch}/tensors")
        self._step, self._kept_steps = 1, list[int]()
        self._entries: dict[str, Entry] = {}  # in the order of computing
        self._batches = Counter[str]()  # since the start, so that reading further ahead changes no number
        self.batch_digests: dict[str, str] = {}
        self.reads_batches = True
        self._modules: Modules | None = None
        self._names: dict[int, str] = {}  # of the weights that an optimizer has updated
        self._reference: dict[str, Any] | None = None
        self._updates = Counter[int]()  # by weight, of those that had a gradient
        self._held: list[set[int]] = []  # the weights of each optimizer
        self._settings, self._untrained = OptimizerSettings(), UntrainedWeights({})
        self._losses: list[Tensor] = []
        self._gradients: dict[int, tuple[int, Tensor]] = {}  # by weight: when it was computed, and a copy
        self._fresh: dict[int, tuple[int, Tensor]] = {}  # in this backward pass: when, and the weight
        self._handles: list[Any] = []
        self._updating: dict[str, Tensor] = {}
        self._time, self._is_finite = 0, True
        self._restore_speed: Callable[[], None] = lambda: None
        if job.inside_modules:
            hook_every_module(self._before_module, self._after_module)

    def on_batch(self, batch: Any, batches_per_epoch: int | None) -> None:
        self.add_batch("batch", batch)

    def add_batch(self, kind: str, batch: Any) -> None:
        """`kind` is "batch" for a DataLoader's, and "announced" for one that the script points out."""
        self._batches[kind] += 1
        for name, tensor in leaves(batch) if self.reads_batches else ():
            key = f"0/{kind}/{self._batches[kind]}/{name}"
            if self._batches[kind] <= _STORED_BATCHES:
                self._keep_as(key, tensor)
            self.batch_digests[key] = describe(snapshot(tensor))["digest"]

    def before_forward(self, inputs: Any) -> None:
        if self._is_readable():
            self._begin()
            for name, tensor in leaves(inputs):
                if f"{self._step}/fed/{name}" not in self._entries:
                    self._keep("fed", name, tensor)

    def before_backward(self, losses: Any) -> None:
        if self._is_readable():
            self._begin()
            self._losses += [snapshot(loss).double().sum() for _, loss in leaves(losses)]
            self._entries.setdefault(f"{self._step}/loss/", {"time": self._tick()})

    def after_backward(self) -> None:
        """Copies the gradients before clipping can spread one layer's fault over all of them."""
        if self._is_readable():
            for key, (when, weight) in self._fresh.items():
                if weight.grad is not None:
                    self._gradients[key] = when, snapshot(weight.grad)
        self._fresh = {}

    def before_update(self, optimizer: Any) -> None:
        if not self.is_active:
            return
        self._begin()
        weights = [one for group in optimizer.param_groups for one in group["params"] if one.requires_grad]
        self._adopt([one for one in weights if id(one) not in self._names])
        for name, values in self._settings.read(optimizer, self._names).items():
            self._keep("setting", name, values)
        self._updating = {self._name_of_update(weight): weight for weight in weights}
        for name, weight in self._updating.items():
            if found := self._gradients.pop(id(weight), None):
                self._keep("gradient", name, found[1], when=found[0])
            self._keep("weights", name, weight)
            self._keep("applied", name, torch.zeros_like(weight) if weight.grad is None else weight.grad)
            if weight.grad is not None:
                self._updates[id(weight)] += 1
                self._is_finite &= bool(snapshot(weight.grad).isfinite().all())
                self._go_on_from_a("applied", name, weight.grad)

    def after_update(self, optimizer: Any) -> None:
        for name, weight in self._updating.items():
            self._keep("updated", name, weight)
            if id(weight) in self._updates:  # the others count as untrained
                self._go_on_from_a("updated", name, weight)
        self._perturb([one for one in self._updating.values() if id(one) in self._updates])
        self._updating = {}

    def after_step(self) -> None:
        if not self.is_active or self._modules is None:
            return
        if self._losses:
            self._keep("loss", "", sum(self._losses[1:], self._losses[0]))
        for name, buffer in self._modules.buffers.items():
            self._keep("buffer", name, buffer)
        for name, before, now in self._untrained.changes(self._updates):
            self._keep("earlier", name, before)
            self._keep("untrained", name, now)
        is_kept, is_last = self._judge_step()
        if is_kept:
            self._kept_steps.append(self._step)
        else:
            self._entries = {k: v for k, v in self._entries.items() if not k.startswith(f"{self._step}/")}
        self._step, self._losses, self._is_finite = self._step + 1, [], True
        if is_last:
            self._finish()

    def probe_correlation(self, calls: list[dict[str, Any]], backend: str) -> None:
        """Records flowtrain's layer alone on seeded numbers, where no activation can hide a fault."""
        device = "cuda" if torch.cuda.is_initialized() else "cpu"
        generator, correlation = torch.Generator().manual_seed(0), sys.modules["flowtrain"].correlation
        for call in calls:
            pair = [torch.randn(call["shape"], generator=generator).to(device).requires_grad_() for _ in "12"]
            place = "x".join(map(str, call["shape"])) if call["level"] is None else f"level {call['level']}"
            with torch.enable_grad():
                volume = correlation(*pair, call["radius"], call["dilation"], backend)
                upstream = torch.randn(volume.shape, generator=generator).to(device)
                gradients = torch.autograd.grad(volume, pair, upstream)
            self._keep_as(f"0/correlation/forward at {place}", volume, when=0)
            for name, gradient in zip(("first", "second"), gradients):
                self._keep_as(f"0/correlation/backward at {place}, {name} input", gradient, when=0)
        self._save()

    def _is_readable(self) -> bool:
        return self.is_active and not is_capturing()

    def _begin(self) -> None:
        if self._modules is not None:
            return
        self._modules, self._restore_speed = Modules(), compute_exactly()
        trained = [one for _, one in self._modules.weights.values() if one.requires_grad and one.is_leaf]
        trained = [one for one in trained if not torch.nn.parameter.is_lazy(one)]
        self._handles = [one.register_post_accumulate_grad_hook(self._note_gradient) for one in trained]
        self._perturb(trained)
        self._held, self._untrained = weights_by_optimizer(), UntrainedWeights(self._modules.weights)

    def _note_gradient(self, weight: Tensor) -> None:
        self._fresh[id(weight)] = self._tick(), weight

    def _adopt(self, weights: list[Tensor]) -> None:
        """Names the weights and records their first values. One that B has renamed takes A's name."""
        assert self._modules is not None
        entries = self._their_entries()
        theirs = {key.split("/", 2)[2]: entries[key] for key in entries if key.startswith("0/initial/")}
        own = {name for name, _ in self._modules.weights.values()} | set(self._names.values())
        spare = {name: entry for name, entry in theirs.items() if name not in own}
        for weight in weights:
            name = self._modules.weights.get(id(weight), (f"tensor {len(self._names) + 1}",))[0]
            first = self._store.put(weight)
            if name not in theirs:
                alike = [other for other, entry in spare.items() if entry["shape"] == first["shape"]]
                equal = [other for other in alike if spare[other]["digest"] == first["digest"]]
                name = next(iter(equal + alike), name)
                spare.pop(name, None)
            self._names[id(weight)] = name
            self._entries[f"0/initial/{name}"] = first | {"time": self._tick()}

    def _name_of_update(self, weight: Tensor) -> str:
        name = self._names[id(weight)]
        while f"{self._step}/updated/{name}" in self._entries:  # a second optimizer has it too
            name += " again"
        return name

    def _judge_step(self) -> tuple[bool, bool]:
        """Whether this step is kept, and whether it is the last. B keeps the steps that A did."""
        if self._job.reference:
            steps = self._read_reference()["steps"]
            return self._step in steps, self._step >= steps[-1]
        is_kept = self._is_finite or self._step > _MOST_TRIES
        needed = _STEPS + self._untrained.have_moved  # the first step ends before an average has had its turn
        if any(max(self._updates[one] for one in weights) < _STEPS for weights in self._held):
            needed = _MOST_STEPS
        return is_kept, is_kept and len(self._kept_steps) + 1 >= needed

    def _perturb(self, weights: list[Tensor]) -> None:
        generator = torch.Generator().manual_seed(self._step)
        for weight in weights if self._job.perturbs else ():
            plain = snapshot(weight)
            noise = torch.randn(plain.shape, generator=generator, device="cpu")
            self._store.copy_into(weight, self._store.put(plain * (1 + _PERTURBATION * noise)))

    def _before_module(self, module: Any, inputs: Any) -> None:
        if self._is_readable() and self._modules and torch.is_grad_enabled():
            name = self._modules.name_of(module)
            for _, tensor in leaves(inputs):
                if tensor.requires_grad and not tensor.is_leaf:
                    # Of the modules that get this tensor, the innermost comes last, and so is found first.
                    tensor.register_hook(partial(self._keep_sample, "passed", name, -self._tick()))

    def _after_module(self, module: Any, _inputs: Any, output: Any) -> None:
        if self._is_readable() and self._modules and torch.is_grad_enabled():
            for _, tensor in leaves(output):
                self._keep_sample("output", self._modules.name_of(module), 0, tensor)

    def _keep_sample(self, kind: str, name: str, depth: int, tensor: Tensor | None) -> None:
        if tensor is None or not self.is_active:
            return
        calls = sum(key.startswith(f"{self._step}/{kind}/{name}#") for key in self._entries)
        numbers = snapshot(tensor).flatten()
        last = next(reversed(self._entries.values()), {})
        entry = self._store.put(numbers[:: len(numbers) // _SAMPLE | 1])
        is_same_tensor = kind == "passed" and last.get("digest") == entry["digest"]
        when = last["time"] if is_same_tensor else self._tick()
        self._entries[f"{self._step}/{kind}/{name}#{calls}"] = entry | {"time": when, "depth": depth}

    def _keep(self, kind: str, name: str, tensor: Tensor, when: int | None = None) -> None:
        self._keep_as(f"{self._step}/{kind}/{name}", tensor, when)

    def _keep_as(self, key: str, tensor: Tensor, when: int | None = None) -> None:
        when = self._entries.get(key, {}).get("time", self._tick()) if when is None else when
        self._entries[key] = self._store.put(tensor) | {"time": when}

    def _go_on_from_a(self, kind: str, name: str, tensor: Tensor) -> None:
        key = f"{self._step}/{kind}/{name}"
        theirs = self._their_entries().get(key)
        if theirs and theirs["digest"] != self._entries[key]["digest"]:
            self._store.copy_into(tensor, theirs)

    def _their_entries(self) -> dict[str, Entry]:
        return self._read_reference()["entries"] if self._job.reference else {}

    def _read_reference(self) -> dict[str, Any]:
        """Both sides start at once, so A may still be at work."""
        if self._reference is None:
            path, first = (f"{self._job.reference}/rank-{rank}.json" for rank in (own_rank(), 0))
            while not os.path.exists(first):
                time.sleep(0.02)
            deadline = time.monotonic() + 5  # A may have fewer ranks
            while not os.path.exists(path) and time.monotonic() < deadline:
                time.sleep(0.02)
            with open(path if os.path.exists(path) else first, encoding="utf-8") as file:
                self._reference = json.load(file)
        return self._reference

    def _tick(self) -> int:
        self._time += 1
        return self._time

    def _finish(self) -> None:
        self.is_active, self._gradients = False, {}
        for handle in self._handles:
            handle.remove()
        self._restore_speed()
        self._save()

    def _save(self) -> None:
        entries = sorted(self._entries.items(), key=lambda item: (item[1]["time"], item[1].get("depth", 0)))
        path = f"{self._job.recording}/rank-{own_rank()}.json"
        with open(f"{path}.part", "w", encoding="utf-8") as file:
            stored = {key: entry for key, entry in entries if "digest" in entry}
            json.dump({"steps": self._kept_steps, "entries": stored}, file)
        os.replace(f"{path}.part", path)
