"""Trains a tiny model of the Qwen3.5 architecture with its MTP block, so that drafts can be measured on real weights.

    python -m tools.train prepare TEXTS MODEL     # a tokenizer, a configuration, and the texts as tokens
    python -m tools.train train MODEL --seconds 80

TEXTS is a folder of *.txt files in UTF-8. Form feeds part their documents, which may hold ChatML's markers. MODEL
becomes a checkpoint folder. Training wants an NVIDIA GPU; `--device cpu` is for trying the script.
"""

import argparse
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    preparing, training = commands.add_parser("prepare"), commands.add_parser("train")
    preparing.add_argument("texts", type=Path)
    preparing.add_argument("model", type=Path)
    training.add_argument("model", type=Path)
    training.add_argument("--seconds", type=float, required=True, help="wall-clock time, loading PyTorch included")
    training.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    training.add_argument("--batch", type=int, default=16, help="sequences in a step")
    training.add_argument("--length", type=int, default=1024, help="tokens in a sequence, a multiple of 64")
    args = parser.parse_args()
    if args.command == "prepare":
        from tools.train.texts import prepare

        prepare(args.texts, args.model)
        return
    if args.length < 64 or args.length % 64:
        parser.error("--length must be a multiple of 64")
    deadline = time.monotonic() + args.seconds
    from tools.train.training import train

    train(args.model, deadline, args.device, args.batch, args.length)


if __name__ == "__main__":
    main()
