"""Time jaxpoly on whatever device JAX has, and print the results as Markdown tables."""

import argparse
import os
from importlib.util import find_spec
from pathlib import Path

from benchmarks import (
    architectures,
    boundary,
    chosen,
    gpu_plans,
    hard,
    host,
    paper,
    persistence,
    pieces,
    questions,
    slices,
    training,
    tropical,
    vertices,
    vision,
)
from benchmarks.common import Options, isolated
from benchmarks.machine import describe_machine

SUITES = {
    "box": vertices.box,
    "unbounded": vertices.unbounded,
    "hard": hard.hard,
    "counts": hard.counts,
    "small": vertices.small,
    "launches": vertices.launches,
    "gpu-plans": gpu_plans.gpu_plans,
    "host-share": host.host_share,
    "homology": boundary.homology,
    "level-set": boundary.level_set,
    "surface": pieces.surface,
    "wide": pieces.wide,
    "cores": pieces.cores,
    "distance": questions.distance,
    "neighbourhoods": questions.neighbourhoods,
    "chosen": chosen.chosen,
    "persistence": persistence.persistence,
    "paper": paper.paper,
    "first-call": paper.first_call,
    "architectures": architectures.architectures,
    "training": training.training,
    "initializations": training.initializations,
    "slices": slices.slices,
    "vision": vision.vision,
    "tropical": tropical.tropical,
    "scale": vertices.scale,
    "count": pieces.count,
    "many": paper.many,
}


def parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; by default, all except many")
    add(
        "--edge-subdivision",
        type=Path,
        metavar="PATH",
        help="a checkout of relu_edge_subdivision, to compare with",
    )
    add("--no-relucent", action="store_true", help="do not compare with relucent, even if it is installed")
    add("--surface", type=Path, metavar="NPZ", help="kernel_i and bias_i of a network for level-set to mesh")
    add("--only", default="", metavar="PREFIX", help="run the rows whose names start so, such as 3-32")
    args = parser.parse_args()
    if unknown := [name for name in args.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}.")
    if args.edge_subdivision and not (args.edge_subdivision / "edge_subdivision.py").is_file():
        parser.error(f"{args.edge_subdivision} has no edge_subdivision.py. Name the root of the checkout.")
    if args.edge_subdivision and not find_spec("torch"):
        parser.error("edge subdivision needs PyTorch. Install torch, or leave out --edge-subdivision.")
    if args.surface and not args.surface.is_file():
        parser.error(f"{args.surface} is not a file.")
    suites = args.suites or [name for name in SUITES if name != "many"]
    relucent = not args.no_relucent and all(find_spec(name) for name in ("relucent", "torch"))
    return suites, Options(args.edge_subdivision, relucent, args.surface, args.only)


def main() -> None:
    suites, options = parse()
    # Every row runs in a child process. They inherit this, and so compile from nothing.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    # This process must not start JAX, which would hold most of a GPU's memory.
    print(isolated(describe_machine), flush=True)
    for name in suites:
        SUITES[name](options)


if __name__ == "__main__":
    main()
