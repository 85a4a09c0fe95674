"""`python -m jsparse doctor` and `python -m jsparse setup`."""

from __future__ import annotations

import argparse
import sys

from jsparse import doctor
from jsparse.runtime import opt_in


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jsparse", description="Set up and check JSparse.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="report the toolchain, run a small convolution, and suggest remedies")
    setup = commands.add_parser("setup", help="make `import jittor` work in this environment, in any import order")
    setup.add_argument("--undo", action="store_true", help="remove that again")
    args = parser.parse_args()
    if args.command == "doctor":
        return doctor.run()
    try:
        print(opt_in.remove() if args.undo else opt_in.install())
    except OSError as error:
        print(f"Can't change {error.filename}: {error.strerror}. Use a virtual environment.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
