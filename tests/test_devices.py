import pytest
import torch

from flowtrain import FlowtrainError
from flowtrain.devices import choose_device
from flowtrain.ops import cuda

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability, architectures=CUDA_13):
        answers = {"is_available": True, "device_count": 1, "current_device": 0, "set_device": None}
        answers |= {"get_device_name": "A GPU", "is_current_stream_capturing": False}
        answers |= {"get_device_capability": capability, "get_arch_list": architectures}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return pretend


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_a_gpu_that_torch_has_code_for_is_chosen(gpu, capability):
    gpu(capability)
    assert choose_device("auto") == torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("capability", "architectures", "remedy"),
    [((7, 0), CUDA_13, "CUDA 12.6"), ((6, 1), CUDA_13, "CUDA 12.6"), ((12, 0), ["sm_50", "sm_90a"], "newer")],
)
def test_another_is_refused_by_name_and_passed_over_by_auto(gpu, capability, architectures, remedy, caplog):
    gpu(capability, architectures)
    with pytest.raises(FlowtrainError, match=f"device=cuda: .* no code for the A GPU.*{remedy}"):
        choose_device("cuda")
    assert choose_device("auto") == torch.device("cpu")
    assert remedy in caplog.text


def test_doctor_names_a_gpu_that_is_too_old(gpu, cli, monkeypatch):
    gpu((7, 0))
    monkeypatch.setattr(cuda, "kernels", cuda.kernels.__wrapped__)
    code, output, _ = cli("doctor")
    assert code == 2
    assert "compute capability is 7.0; install a CUDA 12.6 build of torch, and cupy-cuda12x" in output
