"""`python -m jsparse setup`: a .pth file that imports jsparse just before anything imports jittor."""

from __future__ import annotations

import site
import sysconfig
from pathlib import Path

# This runs at every start of Python, so it loads nothing until Jittor is wanted, and is harmless without JSparse.
# Importing jsparse puts another finder at the front of the list; the lookup is then repeated so that it is asked.
_HOOK = """
import sys
class JSparseFirst:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name not in ("jittor", "jittor_utils"):
            return None
        from importlib.util import find_spec
        sys.meta_path.remove(cls)
        if find_spec("jsparse"):
            import jsparse
        return find_spec(name)
sys.meta_path.insert(0, JSparseFirst)
"""


def path() -> Path:
    """The file in this environment's site-packages, or in the user's if JSparse was installed there."""
    user = site.getusersitepackages()
    folder = user if Path(__file__).is_relative_to(user) else sysconfig.get_paths()["purelib"]
    return Path(folder, "jsparse_setup.pth")


def install() -> str:
    path().write_text(f"import builtins; builtins.exec({_HOOK!r}, {{}})\n")
    return f"Wrote {path()}: `import jittor` now works in any order. `python -m jsparse setup --undo` removes it."


def remove() -> str:
    if not path().exists():
        return "Nothing to undo in this environment."
    path().unlink()
    return f"Removed {path()}."
