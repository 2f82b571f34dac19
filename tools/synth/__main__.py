"""The command line: python -m tools.synth PRESET OUT.gguf"""

import argparse
import sys
from pathlib import Path

from . import PRESETS, TYPES, build, wandering_tokens, write
from . import __doc__ as description
from .policy import POLICIES, write_policy
from .presets import DEFAULT_SEED, DEFAULT_SKEW

MOST_LAYERS = 256


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.synth", description=description)
    names = [*PRESETS, *POLICIES]
    parser.add_argument("preset", choices=names, metavar="PRESET", help=", ".join(names))
    parser.add_argument("out", type=Path, metavar="OUT", help="the file to write; for a robot policy, the folder")
    parser.add_argument("--seed", type=int, default=DEFAULT_SEED, help="one seed gives one file (default %(default)s)")
    parser.add_argument(
        "--type",
        type=str.upper,
        choices=TYPES,
        metavar="NAME",
        help=f"one type for all matrices whose rows suit it: {', '.join(TYPES)}",
    )
    routing = parser.add_mutually_exclusive_group()
    routing.add_argument(
        "--skew",
        type=float,
        default=DEFAULT_SKEW,
        help="spread of expert popularity: 0 is uniform; at %(default)s the top quarter takes about 85 %% of routes",
    )
    routing.add_argument(
        "--topics",
        type=Path,
        metavar="TOKENS",
        help="make the popular experts change with the topic, and write tokens that wander through topics to this file",
    )
    parser.add_argument("--mtp", action="store_true", help="add an MTP block, if the preset's family has one")
    parser.add_argument("--layers", type=int, metavar="N", help="this many layers, in place of the preset's")
    args = parser.parse_args()
    if args.layers is not None and not 1 <= args.layers <= MOST_LAYERS:
        parser.error(f"--layers must be from 1 to {MOST_LAYERS}")
    if args.seed < 0 or not 0 <= args.skew <= 10:
        parser.error("--seed must not be negative, and --skew must be from 0 to 10")

    if args.preset in POLICIES:
        if args.type or args.topics or args.mtp or args.layers or args.skew != DEFAULT_SKEW:
            parser.error("a robot policy takes only --seed; `hearth convert` changes its type")
        try:
            write_policy(POLICIES[args.preset], args.out, args.seed)
        except OSError as error:
            sys.exit(f"cannot write {args.out}: {error.strerror}")
        print(f"{args.preset}: {(args.out / 'model.safetensors').stat().st_size / 2**30:.2f} GiB")
        return

    if args.out.exists() and not args.out.is_file():
        parser.error(f"{args.out} is not a regular file")

    model = build(
        args.preset,
        seed=args.seed,
        skew=args.skew,
        only_type=args.type,
        mtp=args.mtp,
        topics=bool(args.topics),
        layers=args.layers or 0,
    )
    if args.mtp and f"{model.arch}.nextn_predict_layers" not in model.keys:
        parser.error(f"{args.preset} has no MTP block")
    if args.topics and f"{model.arch}.expert_count" not in model.keys:
        parser.error(f"--topics needs experts, and {args.preset} has none")
    try:
        if args.topics:
            args.topics.write_text(" ".join(map(str, wandering_tokens(model.vocab, model.vocab))) + "\n")
        size = write(model, args.out)
    except OSError as error:
        sys.exit(f"cannot write {args.topics if str(args.topics) == error.filename else args.out}: {error.strerror}")
    print(f"{args.preset}: {size / 2**30:.2f} GiB, {model.bytes_per_token() / 1e9:.3f} GB of weights per token")


if __name__ == "__main__":
    main()
