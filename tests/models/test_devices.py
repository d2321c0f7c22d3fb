import subprocess
import sys

import pytest
import torch

from fusionlens.errors import InputError
from fusionlens.models import devices
from fusionlens.models.devices import device_for, exact_convolutions, require_gpus

# Some of PyTorch's defaults cannot be set again, so each mix of switches gets a process of its own.
EVERY_MIX = """
import itertools, os, sys, torch
from fusionlens.models.devices import seeded
from fusionlens.models.lightning import PlainCuda

backends = torch.backends
SETTINGS = [
    "pass", "backends.fp32_precision = 'ieee'", "backends.fp32_precision = 'tf32'",
    "backends.cudnn.fp32_precision = 'tf32'", "backends.cudnn.conv.fp32_precision = 'tf32'",
    "backends.cudnn.allow_tf32 = False", "torch.set_float32_matmul_precision('high')",
]
SWITCHES = ["", ".cudnn", ".cudnn.conv", ".cudnn.rnn", ".cuda.matmul"]
torch.cuda.is_available = lambda: False


def state():
    values = [backends.cudnn.deterministic, backends.cudnn.benchmark]
    for later in ("pass", "backends.fp32_precision = 'ieee'", "backends.fp32_precision = 'none'"):
        exec(later)  # shows whether a level still follows the one above
        values += [eval(f"backends{switch}.fp32_precision") for switch in SWITCHES]
    return repr(values).encode()


def use():
    with seeded(0):
        assert backends.cudnn.conv.fp32_precision == "ieee" and backends.cudnn.deterministic
        torch.cuda.is_available, torch.cuda.set_device = lambda: True, lambda device: None
        torch.cuda.get_device_capability = lambda device: (9, 0)
        PlainCuda().setup_device(torch.device("cuda", 0))


def state_after(mix, work):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            exec("; ".join(mix))
            work()
            os.write(writer, state())
        finally:
            os._exit(0)
    os.close(writer)
    os.wait()
    return os.read(reader, 4096)


for mix in itertools.combinations(SETTINGS, 2):
    untouched = state_after(mix, lambda: None)
    assert untouched and state_after(mix, use) == untouched, mix
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this PyTorch has only the old switches")
def test_any_mix_of_precision_switches_works_and_is_left_as_it_was():
    process = subprocess.run([sys.executable, "-c", EVERY_MIX], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_convolutions_stay_exact_until_the_last_of_two_overlapping_users_leaves(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    first, second = exact_convolutions(), exact_convolutions()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not torch.backends.cudnn.benchmark
    assert torch.backends.cudnn.benchmark


@pytest.fixture
def gpus(monkeypatch):
    def install(targets, *capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")

    return install


@pytest.mark.parametrize(
    ("targets", "capability", "expected"),
    [
        ("sm_75 sm_80 sm_120 compute_120", (7, 0), "cpu"),
        ("sm_75 sm_86", (8, 9), "cuda"),
        ("sm_50 sm_90", (12, 0), "cpu"),
        ("sm_90 compute_90", (12, 0), "cuda"),
        ("sm_100a", (10, 3), "cpu"),
        ("sm_120", (12, 1), "cuda"),
        ("gfx90a gfx942", (9, 4), "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_if_there_are_kernels_for_it(gpus, targets, capability, expected):
    gpus(targets, capability)
    assert device_for("auto").type == expected


def test_a_gpu_without_kernels_is_named_once_and_refused_when_asked_for(gpus, monkeypatch):
    lines = []
    monkeypatch.setattr(devices.logger, "warning", lines.append)
    gpus("sm_80", (6, 1))
    assert device_for() == device_for() == torch.device("cpu")
    assert len(lines) == 1 and "no kernels for the card 0 (compute capability 6.1)" in lines[0]
    with pytest.raises(InputError, match=r"is cuda, but PyTorch .* has no kernels"):
        device_for("cuda")
    gpus("sm_80", (8, 0), (6, 1))
    require_gpus(1)
    with pytest.raises(InputError, match="no kernels for the card 1"):
        require_gpus(2)
    with pytest.raises(InputError, match="there are 2 GPUs"):
        require_gpus(3)
