"""Published models for the tests, which skip where a model is neither cached nor within reach."""

import re
from functools import cache

import pytest

BOLT, CHRONOS_2 = "amazon/chronos-bolt-tiny", "amazon/chronos-2"
_FILES = ("config.json", "model.safetensors")


@cache
def _reason_to_skip(name):
    import huggingface_hub as hub

    if all(isinstance(hub.try_to_load_from_cache(name, file), str) for file in _FILES):
        return None
    try:
        # One try, since a download would retry for minutes.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, _FILES[0]), timeout=30)
    except Exception as error:  # Its type depends on the hub's HTTP client.
        return f"{name} is not cached, and cannot be downloaded ({type(error).__name__})"
    for file in _FILES:
        hub.hf_hub_download(name, file)
    return None


def require(name):
    """Put the model in the cache, or skip the test."""
    if reason := _reason_to_skip(name):
        pytest.skip(reason)


def require_those_in(code, monkeypatch):
    """The same for each model that some code names. The code then loads them from the cache."""
    for name in re.findall(r'"(amazon/[\w-]+)"', code):
        require(name)
    if "amazon/" in code:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@cache
def pipeline(name):
    require(name)
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(name, local_files_only=True)
