"""Compare jaxpoly with the exact reference on many seeded networks: python tests/exactness/sweep.py"""

import argparse
import sys
from itertools import count, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from exactness.compare import check, draw, draw_box
from networks import MAKERS


def cases(kinds, dimensions, first_seed):
    for seed in count(first_seed):
        yield from ((kind, d, seed, boxed) for d in dimensions for boxed in (False, True) for kind in kinds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000, help="how many networks")
    parser.add_argument("--seed", type=int, default=100, help="the first seed")
    parser.add_argument("--kinds", nargs="+", choices=MAKERS, default=list(MAKERS), metavar="KIND")
    parser.add_argument("--dimensions", nargs="+", type=int, choices=[1, 2, 3, 4], default=[1, 2, 3, 4])
    args, failures = parser.parse_args(), 0
    for kind, d, seed, boxed in islice(cases(args.kinds, args.dimensions, args.seed), args.count):
        try:
            check(draw(kind, d, seed), draw_box(d, seed) if boxed else None)
        except Exception as error:
            failures += 1
            box = f", draw_box({d}, {seed})" if boxed else ""
            print(f"check(draw({kind!r}, {d}, {seed}){box}): {error!r:.300}", flush=True)
    print(f"{args.count - failures} of {args.count} networks agree with the reference.")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
