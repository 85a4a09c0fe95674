"""`python -m jsparse doctor`, `build`, `setup` and `label`."""

from __future__ import annotations

import argparse
import sys

from jsparse import building, doctor, labelling
from jsparse.runtime import opt_in


def main() -> int:
    parser = argparse.ArgumentParser(prog="jsparse", description="Set up and check JSparse, or label a survey.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="report the toolchain, run a small convolution, and suggest remedies")
    building.add_arguments(commands.add_parser("build", help="compile all kernels now, and not on their first use"))
    setup = commands.add_parser("setup", help="make `import jittor` work in this environment, in any import order")
    setup.add_argument("--undo", action="store_true", help="remove that again")
    labelling.add_arguments(commands.add_parser("label", help="write a scan of any size again, with its classes"))
    args = parser.parse_args()
    if args.command == "doctor":
        return doctor.run()
    if args.command == "build":
        return building.run(args)
    if args.command == "label":
        return labelling.run(args)
    try:
        print(opt_in.remove() if args.undo else opt_in.install())
    except OSError as error:
        print(f"Can't change {error.filename}: {error.strerror}. Use a virtual environment.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
