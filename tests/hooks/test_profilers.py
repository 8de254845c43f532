import json
import pstats
from contextlib import contextmanager
from types import SimpleNamespace

import pynvml
import pytest
import torch

from flowtrain.hooks.profilers import ProfileConfig, ProfilerHook
from flowtrain.profiling.clock import PhaseClock
from flowtrain.profiling.timelines import HostTimeline
from flowtrain.profiling.tools import gpu_state
from flowtrain.profiling.tools.gpu_state import GpuState
from flowtrain.profiling.tools.memory import Memory
from tests.helpers import TINY

GPU = torch.device("cuda", 0)


def words(text):
    return " ".join(text.split())


def test_every_profiler_covers_its_window_and_changes_no_weight(cli, tmp_path):
    assert cli("train", *TINY, "run_dir=plain")[0] == 0
    code, output, _ = cli("train", *TINY, "run_dir=run", "profile=all", "profile.start=4", "profile.steps=2")
    assert code == 0
    weights = [
        torch.load(f"{name}/checkpoints/last.pt", weights_only=True)["model"] for name in ("plain", "run")
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    folder = tmp_path / "run" / "profile"
    names = [event["name"] for event in json.loads((folder / "trace.json").read_text())["traceEvents"]]
    assert [names.count(name) for name in ("step", "phase: backward", "flowtrain::correlation")] == [2, 2, 4]
    calls = pstats.Stats(str(folder / "python.pstats")).stats
    assert [count for (_, _, name), (count, *_) in calls.items() if name == "multiscale_loss"] == [2]
    summaries = {path.stem: path.read_text() for path in folder.glob("*.txt")}
    assert all(text in output and "steps 5 to 6" in text for text in summaries.values())
    assert "correlation backward backward 2" in words(summaries["torch"])
    assert "utilisation, % unavailable unavailable unavailable" in words(summaries["gpu"])
    assert all("unavailable" in summaries[name] for name in ("torch", "memory", "nvtx"))


@pytest.mark.parametrize(
    ("start", "run_steps", "window"),
    [(None, 999, (50, 55)), (None, 8, (3, 8)), (None, 2, (0, 2)), (7, 9, (7, 9))],
)
def test_the_window_fits_in_the_run(start, run_steps, window):
    assert ProfileConfig(["torch"], start).window(run_steps, 0) == range(*window)


@pytest.mark.parametrize("override", ["profile.start=6", "profile.tools=[perf]", "profile.steps=0"])
def test_a_bad_window_is_refused_by_its_key(cli, tmp_path, override):
    code, _, error = cli("train", *TINY, "profile=torch", override)
    assert code == 2 and override.partition("=")[0] in error
    assert not list(tmp_path.iterdir())


def test_memory_shows_the_phase_and_the_line_that_hold_it(tmp_path):
    tool, held = Memory(torch.device("cpu")), []
    tool.start()
    for phase in ("augmentation", "forward", "other"):
        tool.begin_phase(phase)
        held += [torch.ones(2**24), bytearray(2**20)] if phase == "forward" else []
    tool.stop()
    lines = [line.split() for line in tool.report(tmp_path, 1).splitlines()]
    assert lines[4][:2] == ["1.0", "MiB"] and __file__ in lines[4][2]
    readings = tool._readings
    assert readings["forward"][0][0] - readings["augmentation"][0][0] == pytest.approx(65 * 2**20, rel=0.02)


def test_nvtx_ranges_nest_and_close_when_a_run_stops_early(tmp_path, monkeypatch):
    calls = []

    @contextmanager
    def marked(name):
        calls.append(name)
        yield
        calls.append("end")

    monkeypatch.setattr(torch.cuda.nvtx, "range", marked)
    for owner, name in (
        (torch.cuda.profiler, "start"),
        (torch.cuda.profiler, "stop"),
        (torch.cuda, "synchronize"),
    ):
        monkeypatch.setattr(owner, name, lambda name=name: calls.append(name))
    clock = PhaseClock(HostTimeline())
    hook = ProfilerHook(["nvtx"], range(5), tmp_path, clock, GPU, 0)
    hook.before_training()
    with clock.step(), clock.phase("forward"):
        hook.close()
    assert calls == ["start", "step", "phase: forward", "end", "end", "synchronize", "stop"]


def gpu_report(folder):
    tool = GpuState(GPU)
    tool.start()
    tool.stop()
    return words(tool.report(folder, 1))


@pytest.fixture
def nvml(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByUUID": {"GPU-abc": "ours"}.__getitem__,
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=87),
        "nvmlDeviceGetClockInfo": lambda gpu, kind: 1410 if kind == pynvml.NVML_CLOCK_SM else 5001,
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 71,
        "nvmlDeviceGetPowerUsage": unsupported,
        "nvmlDeviceGetCurrentClocksEventReasons": unsupported,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: pynvml.nvmlClocksEventReasonSwPowerCap | 1,
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="abc"))


def test_nvml_figures_are_read_and_a_missing_one_is_not_zero(tmp_path, monkeypatch, nvml):
    monkeypatch.setattr(gpu_state, "_AVERAGING_SECONDS", 0)
    report = gpu_report(tmp_path)
    for text in (
        "% 87 87 87",
        "SM clock, MHz 1410",
        "W unavailable",
        "throttling: power cap in 100% of samples",
    ):
        assert text in report
    assert json.loads((tmp_path / "gpu.json").read_text())[0]["power_watts"] is None


def test_an_average_that_covers_time_before_the_window_is_not_shown(tmp_path, nvml):
    report = gpu_report(tmp_path)
    assert "utilisation, % unavailable" in report and "SM clock, MHz 1410" in report
    assert "need a run that goes on for over a second" in report


def test_the_gpu_is_sampled_for_three_seconds_after_the_other_tools_have_ended(tmp_path, monkeypatch, nvml):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(gpu_state, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    hook = ProfilerHook(["gpu", "python"], range(2), tmp_path, PhaseClock(HostTimeline()), GPU, 0)
    for step in range(20):
        now.seconds = step / 2
        hook.after_step(step)
    assert "steps 1 to 2\n" in (tmp_path / "python.txt").read_text()
    assert "steps 1 to 8\n" in (tmp_path / "gpu.txt").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no driver")
def test_without_a_driver_nvml_says_why(tmp_path):
    assert "throttling: unavailable No samples: NVML says" in gpu_report(tmp_path)
