"""The steps, the most valuable first. docs/gpu-checks.md says what each shows."""

from functools import partial

from lib.gpu import command_checks as commands
from lib.gpu import compare_checks as comparing
from lib.gpu import kernel_checks as kernels
from lib.gpu import kernel_speed, training_speed
from lib.gpu import network_checks as networks
from lib.gpu.runner import Step

STEPS = {
    "kernels": Step(kernels.against_float64, 180),
    "searches": Step(kernels.other_searches, 180),
    "networks": Step(networks.against_the_cpu, 180),
    "commands": Step(commands.from_the_readme, 240),
    "resume": Step(commands.kill_and_resume, 240),
    "switches": Step(partial(networks.switches, (networks.PWCNET, networks.RECURRENT), networks.SMALL), 240),
    "far-switches": Step(partial(networks.switches, (networks.FAR,), networks.FAR), 240),
    "graphs": Step(networks.graphs_on_trial, 120),
    "streams": Step(kernels.streams_and_graphs, 120),
    "sanitizer": Step(kernels.under_compute_sanitizer, 240),
    "ranks": Step(networks.graphs_on_two_ranks, 180),
    "wrong-kernel": Step(comparing.wrong_kernel, 300),
    "own-script": Step(comparing.own_script, 300),
    "own-parts": Step(commands.with_own_parts, 240),
    "unlabelled": Step(commands.adapt_to_a_video, 240),
    "nccl": Step(commands.under_torchrun, 240),
    "compile": Step(networks.compiled, 400),
    "compiled-slices": Step(kernel_speed.compile_the_slices, 400),
    "huge": Step(kernels.past_32_bits, 120),
    "step": Step(training_speed.beside_the_plain_network, 180, is_timed=True),
    "bandwidth": Step(kernel_speed.beside_a_copy, 120, is_timed=True),
    "search-speed": Step(kernel_speed.beside_the_general_kernel, 180, is_timed=True),
    "launch": Step(kernel_speed.host_time, 60, is_timed=True),
    "epoch": Step(training_speed.epoch_from_files, 180, is_timed=True),
    "clock": Step(training_speed.phase_clock, 120, is_timed=True),
    "slower-kernel": Step(comparing.slower_kernel, 360, is_timed=True),
    "rivals": Step(kernel_speed.beside_other_layers, 400, is_timed=True),
    "predict": Step(training_speed.predict_a_video, 180, is_timed=True),
    **{f"same-code-{n}": Step(partial(comparing.same_code, n), 360, is_timed=True) for n in range(1, 6)},
}
