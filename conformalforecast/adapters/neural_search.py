"""The hyperparameter search of an Auto model, kept away from the user's studies and folders."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

# Without these, Optuna makes a new study in memory.
_STORED_STUDY = ("storage", "study_name", "load_if_exists")


def detach(auto: Any) -> None:
    """Make our copy of an Auto model search from no trials, and report to no one."""
    if auto.backend == "optuna":
        options = auto.optuna_options
        created = options.create_study_kwargs or {}
        options.create_study_kwargs = {k: v for k, v in created.items() if k not in _STORED_STUDY}
        options.study_kwargs = _run_options(auto) | {
            "callbacks": _stoppers(auto),
            "show_progress_bar": False,
        }
    elif (searcher := _optuna_searcher(auto)) is not None:
        # Ray has no public way to change a searcher's storage.
        searcher._storage = None
        if searcher._ot_study is not None:
            searcher._setup_study(searcher.mode)
    auto.callbacks, auto.verbose = None, False


@contextmanager
def scratch_folder(auto: Any) -> Iterator[None]:
    """Ray writes down every trial. Give our copy a folder that is removed afterwards."""
    if auto.backend != "ray":
        yield
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        auto.ray_options.run_config = replace(
            auto.ray_options.run_config or importlib.import_module("ray.air").RunConfig(),
            name=None,
            storage_path=folder,
            storage_filesystem=None,
            callbacks=None,
            progress_reporter=None,
            log_to_file=False,
            verbose=0,
        )
        yield


def has_stored_trials(auto: Any) -> bool:
    """Whether the best trial may come from an earlier search, on data that we do not know."""
    if auto.backend == "optuna":
        return (auto.optuna_options.create_study_kwargs or {}).get("storage") is not None
    searcher = _optuna_searcher(auto)
    return searcher is not None and searcher._storage is not None


def can_repeat(auto: Any) -> bool:
    """Whether a search without the stored trials and the user's callbacks has a trial and an end."""
    if auto.backend != "optuna":
        return True
    options = _run_options(auto)
    if options["n_trials"] is not None:
        return bool(options["n_trials"] > 0)
    return options["timeout"] is not None or bool(_stoppers(auto)) or not options["callbacks"]


def _run_options(auto: Any) -> dict[str, Any]:
    """The arguments that `Study.optimize` gets."""
    own = {"n_trials": auto.num_samples, "timeout": auto.time_budget, "callbacks": auto.callbacks}
    return own | (auto.optuna_options.study_kwargs or {})


def _stoppers(auto: Any) -> list[Any]:
    """The callbacks that are known to do nothing but end a search."""
    from optuna.study import MaxTrialsCallback

    return [c for c in _run_options(auto)["callbacks"] or () if type(c) is MaxTrialsCallback]


def _optuna_searcher(auto: Any) -> Any:
    """Ray's own bridge to Optuna, if it is the search algorithm or is wrapped in it."""
    searcher = auto.search_alg
    while hasattr(searcher, "searcher"):
        searcher = searcher.searcher
    bridge = importlib.import_module("ray.tune.search.optuna").OptunaSearch
    return searcher if isinstance(searcher, bridge) else None
