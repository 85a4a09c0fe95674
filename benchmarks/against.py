"""Times this checkout beside another, in turns, and says whether their results have the same bits.

git worktree add ../released REVISION && (cd ../released && python setup.py build_ext --inplace)
JSPARSE_DATA=DIR python benchmarks/against.py ../released
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


class Side:
    """A process that runs against_cases.py on one checkout."""

    def __init__(self, root: Path, device: str) -> None:
        path = os.pathsep.join(filter(None, [str(root.resolve()), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            [sys.executable, str(HERE / "against_cases.py"), device],
            env={"log_silent": "1", **os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> Any:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith('{"answer"'):
                return json.loads(line)["answer"]
        raise SystemExit("a checkout failed: see above")

    def measure(self, case: str) -> tuple[float, str]:
        print(case, file=self.process.stdin, flush=True)
        return self.answer()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="turns of each checkout")
    args = parser.parse_args()
    sides = Side(HERE.parent, args.device), Side(args.other, args.device)
    names, _ = (side.answer() for side in sides)
    print(f"{'':<28}{'this, ms':>10}{'other, ms':>11}{'ratio':>7}  bits")
    for name in (name for name in names if re.search(args.only, name)):
        rounds = [[side.measure(name) for side in sides] for _ in range(args.rounds)]
        ours, theirs = (statistics.median(ms for ms, _ in side) for side in zip(*rounds))
        same = len({digest for _, digest in rounds[0]}) == 1
        print(f"{name:<28}{ours:10.4f}{theirs:11.4f}{ours / theirs:7.3f}  {'same' if same else 'differ'}", flush=True)


if __name__ == "__main__":
    main()
