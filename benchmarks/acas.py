"""ACAS Xu's ten properties, decided by `find_input` and by nnenum on the same cores.

    python -m benchmarks.acas CHECKOUT [--python PATH] [--pairs 1_1:3 ...]

CHECKOUT is a clone of github.com/stanleybak/nnenum, which holds Kyle Julian's 45 networks. Each tool starts a
process for each pair, so the times include its imports and its reading of the network.

The properties are those of Katz, Barrett, Dill, Julian and Kochenderfer, "Reluplex: An Efficient SMT Solver
for Verifying Deep Neural Networks" (2017), with the bounds and the unsafe sets that nnenum's files give them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import jaxpoly
from jaxpoly import Box, Polyhedron
from jaxpoly._blocks import cores

# The inputs are a distance in feet, two angles and two speeds. The networks take them scaled.
MEANS = np.array([19791.091, 0, 0, 650, 600])
SCALES = np.array([60261, 2 * np.pi, 2 * np.pi, 1100, 1200])
CLEAR, WEAK_LEFT, WEAK_RIGHT, STRONG_LEFT, STRONG_RIGHT = ADVICE = range(5)  # the lowest score is chosen
SCORES = np.eye(5)
PI = 3.141592


def no_higher(advice: int, others: Iterable[int]) -> Polyhedron:
    return Polyhedron([SCORES[advice] - SCORES[other] for other in others if other != advice], 0)


def not_chosen(advice: int) -> list[Polyhedron]:
    return [no_higher(other, [advice]) for other in ADVICE if other != advice]


FAR = [(55947.691, 60760), (-np.pi, np.pi), (-np.pi, np.pi), (1145, 1200), (0, 60)]
# For each property, its boxes of inputs and the scores that would break it.
PROPERTIES = {
    1: ([FAR], Polyhedron([-SCORES[CLEAR]], -(1500 - 7.5188840201005975) / 373.94992)),
    2: ([FAR], Polyhedron(SCORES[1:] - SCORES[CLEAR], 0)),
    3: ([[(1500, 1800), (-0.06, 0.06), (3.1, np.pi), (980, 1200), (960, 1200)]], no_higher(CLEAR, ADVICE)),
    4: ([[(1500, 1800), (-0.06, 0.06), (0, 0), (1000, 1200), (700, 800)]], no_higher(CLEAR, ADVICE)),
    5: ([[(250, 400), (0.2, 0.4), (-PI, 0.005 - PI), (100, 400), (0, 400)]], not_chosen(STRONG_RIGHT)),
    6: (
        [
            [(12000, 62000), side, (-PI, 0.005 - PI), (100, 1200), (0, 1200)]
            for side in [(0.7, PI), (-PI, -0.7)]
        ],
        not_chosen(CLEAR),
    ),
    7: (
        [[(0, 60760), (-PI, PI), (-PI, PI), (100, 1200), (0, 1200)]],
        [no_higher(strong, [CLEAR, WEAK_LEFT, WEAK_RIGHT]) for strong in (STRONG_LEFT, STRONG_RIGHT)],
    ),
    8: (
        [[(0, 60760), (-PI, -0.75 * PI), (-0.1, 0.1), (600, 1200), (600, 1200)]],
        [no_higher(other, [CLEAR, WEAK_LEFT]) for other in (WEAK_RIGHT, STRONG_LEFT, STRONG_RIGHT)],
    ),
    9: ([[(2000, 7000), (-0.4, -0.14), (-PI, 0.01 - PI), (100, 150), (0, 150)]], not_chosen(STRONG_LEFT)),
    10: ([[(36000, 60760), (0.7, PI), (-PI, 0.01 - PI), (900, 1200), (600, 1200)]], not_chosen(CLEAR)),
}
# The first network for each property, some on which it is broken, and the ten that nnenum lists as hard.
PAIRS = [
    *("1_1:1", "4_6:1", "4_8:1"),
    *("1_1:2", "1_2:2", "2_1:2", "2_2:2", "3_1:2", "3_3:2", "4_2:2", "4_9:2", "5_3:2"),
    *("1_1:3", "1_7:3", "1_8:3", "2_4:3", "3_6:3", "4_3:3", "5_1:3"),
    *("1_1:4", "1_9:4", "2_7:4", "5_5:4"),
    *("1_1:5", "1_1:6", "1_9:7", "2_9:8", "3_3:9", "4_5:10"),
]


def model_path(checkout: Path, name: str) -> Path:
    return checkout / f"examples/acasxu/data/ACASXU_run2a_{name}_batch_2000.onnx"


def verdict(network: jaxpoly.Network, number: int) -> str:
    boxes, unsafe = PROPERTIES[number]
    domains = (Box(*(np.transpose(box) - MEANS) / SCALES) for box in boxes)
    is_broken = any(jaxpoly.find_input(network, unsafe, domain=domain) is not None for domain in domains)
    return "violated" if is_broken else "holds"


def timed(command: list, answer: Path, limit: int, **environment: str) -> tuple[str, float, float]:
    """What the command writes to the file `answer`, its seconds, and those of all the cores."""
    answer.write_text("timeout")
    before, start = os.times(), time.perf_counter()
    # `timeout` ends the workers too.
    command = ["timeout", str(limit + 10), *map(str, command)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode not in (0, 124):
        print(f"{' '.join(command)} failed: {run.stderr[-200:]}", file=sys.stderr)
        answer.write_text("error")
    return answer.read_text(), time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--python", default=sys.executable, help="one that has what nnenum needs")
    parser.add_argument("--pairs", nargs="+", default=PAIRS, metavar="NETWORK:PROPERTY")
    parser.add_argument("--limit", type=int, default=100, help="seconds for each tool on each pair")
    parser.add_argument("--answer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    checkout, limit = options.checkout, options.limit
    if options.answer:
        name, number = options.pairs[0].split(":")
        options.answer.write_text(verdict(jaxpoly.Network.from_file(model_path(checkout, name)), int(number)))
        return
    if not model_path(checkout, "1_1").exists():
        parser.error(f"{checkout} has no ACAS Xu networks. Name a clone of github.com/stanleybak/nnenum.")

    print("| network | property | jaxpoly | s | CPU s | nnenum | s | CPU s |\n" + "| --- " * 8 + "|")
    totals, disagreements = np.zeros(4), 0
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        for pair in options.pairs:
            name, number = pair.split(":")
            own = [sys.executable, "-m", "benchmarks.acas", checkout, "--pairs", pair, "--answer", answer]
            files = model_path(checkout, name), checkout / f"examples/acasxu/data/prop_{number}.vnnlib"
            peer = [options.python, "-m", "nnenum.nnenum", *files, limit, answer, cores()]
            serial = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
            ours = timed(own, answer, limit)
            theirs = timed(peer, answer, limit, PYTHONPATH=str(checkout / "src"), **serial)
            totals += [*ours[1:], *theirs[1:]]
            disagreements += {ours[0], theirs[0]} == {"holds", "violated"}
            cells = ("{} | {:.1f} | {:.1f}".format(*result) for result in (ours, theirs))
            print(f"| {name} | {number} | {' | '.join(cells)} |", flush=True)
    print("| total | | | {:.1f} | {:.1f} | | {:.1f} | {:.1f} |".format(*totals))
    if disagreements:
        sys.exit(f"The verdicts differ on {disagreements} pairs.")


if __name__ == "__main__":
    main()
