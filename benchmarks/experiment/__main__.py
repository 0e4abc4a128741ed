"""Redo Tables 2 and 3 and Figures 4 and 5 of Masden (2022), and write them as CSV files and plots."""

import argparse
import csv
from itertools import product
from pathlib import Path

from tqdm.auto import tqdm

from benchmarks.common import timed
from benchmarks.experiment import figures, tables
from benchmarks.experiment.sampling import ARCHITECTURES, INITIALIZATIONS, Samples, sample
from benchmarks.machine import describe_machine


def sample_all(count: int, seed: int) -> Samples:
    work = tqdm(list(product(ARCHITECTURES, INITIALIZATIONS)), unit="batch", disable=None)
    return {(name, architecture): sample(name, architecture, count, seed) for architecture, name in work}


def write_csv(path: Path, rows: tables.Rows) -> None:
    rounded = [{key: round(x, 4) if isinstance(x, float) else x for key, x in row.items()} for row in rows]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rounded[0]))
        writer.writeheader()
        writer.writerows(rounded)


def write_results(samples: Samples, folder: Path) -> None:
    for table in (tables.table_2, tables.table_3, tables.figure_4, tables.figure_5, tables.trends):
        write_csv(folder / f"{table.__name__}.csv", table(samples))
    figures.betti_against_width(samples).savefig(folder / "figure_4.png", dpi=110)
    figures.component_counts(samples).savefig(folder / "figure_5.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.experiment", description=__doc__)
    parser.add_argument("--networks", type=int, default=1000, help="per architecture and initialization")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("build/experiment"), help="the folder to write to"
    )
    args = parser.parse_args()
    if args.networks < 2:
        parser.error(f"a standard error needs at least 2 networks, but --networks is {args.networks}.")
    args.output.mkdir(parents=True, exist_ok=True)
    print(describe_machine(), flush=True)
    seconds, samples = timed(sample_all, args.networks, args.seed)
    write_results(samples, args.output)
    print(f"{len(samples) * args.networks:,} networks in {seconds:,.0f} s. The results are in {args.output}.")


if __name__ == "__main__":
    main()
