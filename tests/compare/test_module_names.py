import subprocess
import sys

SCRIPT = """
from torch import nn
from flowtrain.compare.watcher.modules import Modules

def step(network, forward, critic):
    print(*sorted(name for name, _ in Modules().weights.values()))

def main():
    networks = [nn.Linear(2, 2, bias=False), nn.Linear(1, 1, bias=False)]
    step(networks[0], networks[0], networks[1])

main()
"""


def test_a_network_in_two_variables_is_called_by_the_first():
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], text=True
    )  # with no other test's modules
    assert output.split() == ["critic.weight", "network.weight"]
