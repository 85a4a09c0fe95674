"""Every use that Python makes of Jittor's private parts. Importing this file doesn't import Jittor."""

from __future__ import annotations

from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

# What a module has among its own attributes when calling it does more than its class's `execute`.
HOOK_ATTRIBUTES = frozenset(("__fhook__", "__fhook2__", "execute", "_requires_grad"))

# Those of them that hold a function, and Jittor's own backward hooks.
HOOKS = ("__fhook__", "__fhook2__", "execute", "__bihook__", "__bohook__")


def cache_folder() -> Path:
    return Path(import_module("jittor_utils").cache_path)


def compile_lock() -> AbstractContextManager[None]:
    return import_module("jittor_utils.lock").lock_scope()


def compile_against_core(source: Path, flags: str, name: str) -> Path:
    """Compiles a library with Jittor's headers and flags, unless it is up to date."""
    compiler = import_module("jittor").compiler
    library = Path(compiler.cache_path, name)
    with compile_lock():
        compiler.compile(compiler.cc_path, f"{compiler.cc_flags} {flags} ", [str(source)], str(library))
    return library


def import_beside_core(library: Path, name: str) -> Any:
    with compile_lock(), import_module("jittor_utils").import_scope(import_module("jittor").compiler.import_flags):
        spec = spec_from_file_location(name, library)
        assert spec is not None
        return module_from_spec(spec)


def point_at(var: Any, other: Any) -> Any:
    """Makes `var` a second handle on the value of `other`. Unlike `update`, this changes neither's flags."""
    return var._update(other)


def remembered_grad_states(module: Any) -> dict[int, bool] | None:
    """What a module noted at its first `eval()`: by a parameter's id, whether `train()` restarts its gradient."""
    return vars(module).get("backup_grad_state")


def starts_afresh(optimizer: Any) -> bool:
    """Whether an optimizer's next backward pass replaces its gradients."""
    return optimizer._Optimizer__zero_grad


def start_adding_up(optimizer: Any) -> None:
    optimizer._Optimizer__zero_grad = False


def input_parameters(optimizer: Any) -> list[Any]:
    """The Vars that were given to `set_input_into_param_group`."""
    return optimizer._Optimizer__input_params


def become_worker() -> None:
    """In a forked process: turns CUDA off, and ends the process with its parent."""
    jittor = import_module("jittor")
    jittor.flags.use_cuda_host_allocator = 0
    jittor.jt_init_subprocess()
    import_module("jittor_utils").cc.init_subprocess()


def is_dataset_worker(process: Any) -> bool:
    return getattr(getattr(process, "_target", None), "__name__", "") == "_worker_main"


def dataset_queues(worker: Any) -> tuple[Any, Any]:
    """The two on which the parent of a `Dataset`'s worker may be waiting."""
    return worker._target.__self__.idqueue, worker._args[1]


def is_compile_worker(process: Any) -> bool:
    return any(getattr(argument, "__module__", "") == "jittor_utils" for argument in getattr(process, "_args", ()))
