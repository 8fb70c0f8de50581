"""Every architecture of neuralforecast, against the library's own forecasts and for leaks."""

import inspect

import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
import torch
from adapter_cases import assert_same
from neural_cases import COVARIATES, FLOAT32, adapt, by_cutoff, fit
from neuralforecast import NeuralForecast, models
from neuralforecast.losses.pytorch import DistributionLoss

from conformalforecast import UnsupportedCapability

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]

H, WINDOWS, SERIES = 4, 6, 3
# Each architecture takes those that it knows.
TINY = {
    **dict.fromkeys(("hidden_size", "encoder_hidden_size", "decoder_hidden_size"), 8),
    **dict.fromkeys(("lstm_hidden_size", "conv_hidden_size", "linear_hidden_size"), 8),
    **dict.fromkeys(("d_model", "d_core", "d_ff", "d_llm", "ff_dim", "temporal_ff"), 8),
    **dict.fromkeys(("encoder_layers", "e_layers", "n_block", "multi_layer"), 1),
    **dict.fromkeys(("n_heads", "num_kernels", "top_k"), 2),
    **dict.fromkeys(("patch_len", "stride"), 4),
    **dict.fromkeys(("moving_avg", "moving_avg_window", "MovingAvg_window"), 5),
    "mlp_units": 3 * [[8, 8]],
    "trajectory_samples": 10,
    "n_series": SERIES,
}
POINT_LOSSES_ONLY = ("DeepNPTS", "TimeLLM")


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    """A GPT-2 of one narrow layer with random weights, so that TimeLLM downloads nothing."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    folder = str(tmp_path_factory.mktemp("gpt2"))
    words = {word: i for i, word in enumerate(["[UNK]", "[END]", "upward", "downward", "-", "."])}
    tokenizer = Tokenizer(WordLevel(words, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="[END]")
    wrapped.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2Model(config).save_pretrained(folder)
    # Where these fail, TimeLLM would fetch the real GPT-2.
    transformers.AutoModel.from_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(folder)
    return folder


def covariate_options(kind):
    """All kinds of covariates that an architecture takes, and its recurrent mode if it has one."""
    options = {k: v for k, v in COVARIATES.items() if getattr(kind, f"EXOGENOUS_{k[:4].upper()}")}
    if kind.EXOGENOUS_CAT and kind.EXOGENOUS_FUTR:
        options["futr_exog_list"] = ["price", "promo"]
        options |= {"cat_exog_list": ["promo"], "categorical_cardinalities": {"promo": 2}}
    if "recurrent" in inspect.signature(kind).parameters:
        options["recurrent"] = True
    return options


def variants():
    for name in models.__all__:
        if name == "HINT":
            continue
        yield pytest.param((name, {}), id=f"{name}-plain")
        if options := covariate_options(getattr(models, name)):
            yield pytest.param((name, options | {"scaler_type": "robust"}), id=f"{name}-covariates")
        if name not in POINT_LOSSES_ONLY:
            sampled = {
                "loss": DistributionLoss("StudentT", num_samples=20),
                "scaler_type": "standard",
            }
            yield pytest.param((name, sampled), id=f"{name}-sampled")


@pytest.fixture(params=list(variants()))
def build(request):
    name, options = request.param
    if name == "xLSTM":
        pytest.importorskip("xlstm")
    if name == "TimeLLM":
        options = options | {"llm": request.getfixturevalue("language_model")}
    kind = getattr(models, name)
    sizes = {k: v for k, v in TINY.items() if k in inspect.signature(kind).parameters}
    training = cases.TRAINING | {"max_steps": 2, "learning_rate": 0.02}
    return lambda: kind(h=H, input_size=16, alias="m", **sizes, **training, **options)


def test_an_architecture_equals_the_library_and_sees_no_future(build):
    whole = cases.panel((52, 52, 46), starts=(0, 0, 6))
    static = whole.groupby("unique_id", as_index=False)["size"].first()
    whole = whole.drop(columns="size").assign(visits=whole.y + 1, promo=0)
    if "promo" in build().cat_exog_list:
        whole["promo"] = np.where(whole.index % 4, "no", "yes")
    df, future = cases.split(whole, H)
    X_df = future[["unique_id", "ds", "price", "promo"]]

    nf = fit(df, build(), static_df=static)
    adapter, theirs = adapt(nf, df, static_df=static), nf.predict(futr_df=X_df)
    assert_same(adapter.forecast(X_df=X_df), theirs, "m", theirs.columns[2])

    ours = adapter.backtest(WINDOWS)
    earlier = fit(df[df.ds <= ours.cutoff.min()], build(), static_df=static)
    expected = by_cutoff(earlier, df, ours.cutoff, static).sort_values(cases.KEYS)
    expected = expected[theirs.columns[2]]
    np.testing.assert_allclose(ours.m, expected, atol=FLOAT32 * expected.abs().max())
    pd.testing.assert_frame_equal(nf.predict(futr_df=X_df), theirs)

    # Another level and another period, since some networks look only at one of them.
    time = ours.cutoff.min() + pd.Timedelta(days=1)
    other = 300 + 200 * np.cos(2 * np.pi * df.index / 3)
    changed = df.assign(**{c: df[c].where(df.ds <= time, other) for c in ("y", "visits")})
    after = adapt(fit(changed, build(), static_df=static), changed, static_df=static)
    after = after.backtest(WINDOWS)
    assert_same(ours[ours.cutoff <= time], after[after.cutoff <= time], "m", rtol=1e-6)
    assert not np.allclose(ours.m, after.m)


def test_hint_is_the_only_architecture_that_is_refused():
    base = cases.network(loss=DistributionLoss("Normal"))
    hint = models.HINT(cases.H, np.array([[1.0, 1], [1, 0], [0, 1]]), base, "BottomUp")
    with pytest.raises(UnsupportedCapability, match="HINT cannot be served"):
        adapt(NeuralForecast([hint], freq="D"), cases.plain())
