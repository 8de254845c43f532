"""Records what a trial's first steps compute, optionally from another trial's weights and batches.

Given such a reference, each step starts from its weights and batch, and the update gets its gradients.
So no difference carries on into later tensors, and Adam cannot magnify the rounding of a tiny gradient.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from flowtrain import correlation

if TYPE_CHECKING:
    from flowtrain.training.loop import Loop

_NUDGE = 2.0**-21  # a few float32 rounding errors
_LOSS_SCALE = 64  # float16 starts so high that the first gradients would overflow, and show nothing


class Recording:
    """Keys are "STEP/KIND/NAME", in the order of computing. `nudge` disturbs the reference's weights."""

    def __init__(self, loop: "Loop", steps: int, reference: str | None, nudge: bool) -> None:
        self._model, self._backend = loop.trainer.model, loop.config.backend
        self._weights = dict(self._model.named_parameters())
        self._steps, self._nudge = steps, nudge
        self._step = 0  # from 1
        self._tensors: dict[str, Any] = {}
        self._gradient_order: list[str] = []
        self._reference = np.load(reference) if reference else None
        self._misfit: str | None = None
        self._weights_hash = _digest(self._weights.values())
        self._keep("initial", self._weights)
        self._batch_hashes: list[str] = []
        self._restore_speed = _compute_exactly(loop)
        self._handles = [self._model.register_forward_hook(self._after_forward)]
        for name, weight in self._weights.items():
            if weight.requires_grad:
                note = lambda _, name=name: self._gradient_order.append(name)  # noqa: E731
                self._handles.append(weight.register_post_accumulate_grad_hook(note))
        loop.batches = self._batches(loop.batches)
        self._config = loop.config
        # Not through a hook, which is told nothing of a step that was skipped.
        self._trainer_class = cast(Any, type(loop.trainer))
        self._take_step = self._trainer_class.__call__
        self._trainer_class.__call__ = lambda *arguments: self._after_step(self._take_step(*arguments))

    def hashes(self) -> dict[str, Any]:
        """Of this revision's own first weights and batches."""
        return {"weights": self._weights_hash, "batches": self._batch_hashes}

    def save(self, path: str, correlations: list[dict[str, Any]]) -> str | None:
        """Returns why the reference did not fit, if it did not."""
        np.savez(path, **dict(self._probe(correlations)), **self._tensors)
        return self._misfit

    def _after_step(self, figures: Any) -> Any:
        self._keep("loss", {"": figures.loss.float()})
        self._keep("updated", self._weights)
        if self._step == self._steps:
            for handle in self._handles:
                handle.remove()
            self._trainer_class.__call__ = self._take_step
            self._restore_speed()
        return figures

    def before_update(self) -> None:
        names = dict.fromkeys([*self._gradient_order, *self._weights])
        weights = {name: self._weights[name] for name in names}
        self._keep(
            "gradient", {n: torch.zeros_like(w) if w.grad is None else w.grad for n, w in weights.items()}
        )
        self._take("gradient", {n: w.grad for n, w in weights.items() if w.grad is not None}, whole=False)

    def _batches(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self._step += 1
            tensors = {name: value for name, value in batch._asdict().items() if isinstance(value, Tensor)}
            # By the frames and flow, and the numbers that augment them.
            self._batch_hashes.append(_digest(tensors.values()))
            self._keep("input", tensors)
            self._take("batch", tensors, whole=False)
            self._take("weights", self._weights, whole=True)
            if self._nudge and self._step <= self._steps:
                self._disturb_weights()
            self._keep("batch", tensors)
            self._keep("weights", self._weights)
            yield batch

    @torch.no_grad()
    def _disturb_weights(self) -> None:
        generator = torch.Generator().manual_seed(self._step)
        for weight in self._weights.values():
            weight.mul_(1 + _NUDGE * torch.randn(weight.shape, generator=generator).to(weight.device))

    def _after_forward(self, _model: Any, frames: tuple[Tensor, ...], flows: list[Tensor]) -> None:
        if torch.compiler.is_compiling() or (flows[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            return  # no value can be read here; the loss and the gradients are still compared
        self._keep("frames", dict(zip(("first", "second"), frames, strict=False)))
        levels = self._model.levels(*self._config.augment.crop)
        for number, (level, flow) in enumerate(zip(levels, flows, strict=False), 1):
            which = f", pass {levels[:number].count(level)}" if level in levels[number:] else ""
            self._keep("flow", {f"level {level}{which}": flow})
        self._keep("loss", {"": torch.zeros(())})  # holds its place in the order until it is read

    def _keep(self, kind: str, tensors: dict[str, Any]) -> None:
        if self._step <= self._steps:
            self._tensors |= {f"{self._step}/{kind}/{name}": _array(t) for name, t in tensors.items()}

    @torch.no_grad()
    def _take(self, kind: str, tensors: dict[str, Any], whole: bool) -> None:
        """Overwrite `tensors` with the reference's. Unless `whole`, only those that both have."""
        if self._reference is None or self._misfit or self._step > self._steps:
            return
        prefix = f"{self._step}/{kind}/"
        given = {
            key[len(prefix) :]: self._reference[key] for key in self._reference if key.startswith(prefix)
        }
        shared = [name for name in given if name in tensors]
        if whole and (odd := sorted(given.keys() ^ tensors.keys())):
            self._misfit = f"only {'A' if odd[0] in given else 'B'} has the {kind} {odd[0]}"
        for name in shared:
            theirs, ours = (f"{a.dtype} {a.shape}" for a in (given[name], _array(tensors[name])))
            if theirs != ours:
                self._misfit = self._misfit or f"{name} of the {kind} is {theirs} in A and {ours} in B"
        for name in () if self._misfit else shared:
            tensors[name].copy_(torch.from_numpy(given[name]))

    def _probe(self, correlations: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
        """The layer alone, on seeded numbers. With no activation in the way, a small fault stands out."""
        device = next(iter(self._weights.values())).device
        generator = torch.Generator().manual_seed(0)
        for call in correlations:
            pair = [torch.randn(call["shape"], generator=generator).to(device).requires_grad_() for _ in "12"]
            volume = correlation(pair[0], pair[1], call["radius"], call["dilation"], self._backend)
            upstream = torch.randn(volume.shape, generator=generator).to(device)
            gradients = torch.autograd.grad(volume, pair, upstream)
            place = "x".join(map(str, call["shape"])) if call["level"] is None else f"level {call['level']}"
            yield f"0/correlation/forward at {place}", _array(volume)
            for name, gradient in zip(("first", "second"), gradients, strict=True):
                yield f"0/correlation/backward at {place}, {name} input", _array(gradient)


def _compute_exactly(loop: "Loop") -> Callable[[], None]:
    """TF32 rounds a thousand times more, and autotuning picks by timing. Both hide faults and feign them."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    before = cudnn.benchmark, cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    cudnn.benchmark = cudnn.allow_tf32 = matmul.allow_tf32 = False
    if scaler := getattr(loop.trainer, "scaler", None):
        scaler.scale.fill_(_LOSS_SCALE)

    def restore() -> None:
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = before

    return restore


def _array(tensor: Tensor) -> Any:
    tensor = tensor.detach().cpu()
    is_narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    return (tensor.float() if is_narrow else tensor).numpy().copy()


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(_array(tensor).data)
    return digest.hexdigest()[:16]
