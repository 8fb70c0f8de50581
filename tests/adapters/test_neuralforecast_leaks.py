"""No window sees its future, through a batch or through weights."""

import adapter_cases as cases
import numpy as np
import pandas as pd
import pytest
import torch
from adapter_cases import H, assert_same, network
from neural_cases import FLOAT32, adapt, by_cutoff, fit, record
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import DistributionLoss
from neuralforecast.models import MLP, TimesNet

from conformalforecast import UnsupportedCapability
from conformalforecast.adapters import neural

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SMALL = {"h": H, "input_size": 7, "hidden_size": 8, "alias": "m", **cases.TRAINING}


def mixing(of_the_rows):
    class Custom(MLP):
        def forward(self, batch):
            return super().forward(batch) + of_the_rows(batch["insample_y"][:, -1:])

    return lambda: Custom(**SMALL)


class MixesAfterForward(MLP):
    def predict_step(self, batch, batch_idx):
        forecast = super().predict_step(batch, batch_idx)
        return forecast + 1e-6 * forecast.max()


MIXERS = {
    "TimesNet": lambda: TimesNet(
        **SMALL | {"input_size": 16}, conv_hidden_size=4, num_kernels=2, learning_rate=0.02
    ),
    "a faint mean": mixing(lambda last: 1e-5 * last.mean()),
    "the rows before": mixing(lambda last: 1e-5 * last.cumsum(0)),
    "a rare choice": mixing(lambda last: 1.0 * (last > 200).any()),
    "outside forward": lambda: MixesAfterForward(**SMALL),
    "samples": lambda: MLP(**SMALL, loss=DistributionLoss("StudentT", num_samples=20)),
}


@pytest.mark.parametrize("build", MIXERS.values(), ids=MIXERS)
def test_rows_that_affect_each_other_get_a_call_for_each_cutoff(build):
    df = cases.plain()
    nf = fit(cases.split(df, 10)[0], build())
    time = df.ds.max() - pd.Timedelta(days=H + 3)
    changed = df.assign(y=df.y.where(df.ds <= time, 300 + 200 * np.cos(2 * np.pi * df.index / 3)))
    ours, after = (adapt(nf, data).backtest(4) for data in (df, changed))
    assert_same(ours, by_cutoff(nf, df, ours.cutoff), "m", rtol=0)
    assert_same(ours[ours.cutoff == time], after[after.cutoff == time], "m", rtol=0)


@pytest.mark.parametrize("scaler", [None, "standard"])
def test_independent_rows_share_a_call(monkeypatch, scaler):
    df = cases.plain()
    adapter = adapt(fit(df, network(), local_scaler_type=scaler), df)
    calls = record(monkeypatch, "predict")
    assert adapter.backtest(20).cutoff.nunique() == 20
    # Two of them check the third.
    assert len(calls) == 3


def test_a_fast_path_that_disagrees_with_the_library_is_dropped(monkeypatch):
    df, slide = cases.plain(), neural.slide
    nf = fit(cases.split(df, 10)[0], network())
    monkeypatch.setattr(neural, "slide", lambda *arguments: 1.01 * slide(*arguments))
    ours = adapt(nf, df).backtest(3)
    assert_same(ours, by_cutoff(nf, df, ours.cutoff), "MLP", rtol=FLOAT32)


def fitted_again(df, old, folder):
    nf = fit(df, network())
    nf.fit(old)
    return nf


def loaded(df, old, folder):
    fitted_again(df, old, folder).save(folder, overwrite=True)
    return NeuralForecast.load(folder)


def loaded_and_fine_tuned(df, old, folder):
    nf = loaded(df, old, folder)
    nf.fit(old)
    return nf


def started_from_given_weights(df, old, folder):
    model = network()
    model.load_state_dict(fit(df, network()).models[0].state_dict())
    return fit(old, model)


def put_in_by_hand(df, old, folder):
    nf = fit(old, network(hidden_size=4))
    nf.models = fit(df, network()).models
    return nf


def validated_on_a_frame(df, old, folder):
    # The dates of `val_df` take the place of those of `df`, whichever are later.
    nf = NeuralForecast([network()], freq="D")
    nf.fit(df, val_df=cases.split(old, H)[1])
    return nf


@pytest.fixture(scope="module")
def from_scratch():
    df = cases.plain()
    return {size: adapt(fit(df, network(), val_size=size), df).backtest(1) for size in (0, H)}


@pytest.mark.parametrize(
    "history",
    [
        fitted_again,
        loaded,
        loaded_and_fine_tuned,
        started_from_given_weights,
        put_in_by_hand,
        validated_on_a_frame,
    ],
)
def test_weights_that_only_look_older_than_the_windows_are_not_used(
    history, from_scratch, tmp_path
):
    df = cases.plain()
    nf = history(df, cases.split(df, 20)[0], str(tmp_path))
    assert nf.last_dates.max() < df.ds.max() - pd.Timedelta(days=H)
    adapter = adapt(nf, df)
    assert_same(adapter.backtest(1), from_scratch[nf.models[0].val_size], "MLP")
    assert_same(adapter.forecast(), nf.predict(df), "MLP")


def test_an_unfitted_object_with_trained_weights_forecasts_from_them(from_scratch):
    df = cases.plain()
    nf = NeuralForecast(fit(df, network()).models, freq="D")
    adapter = adapt(nf, df)
    assert_same(adapter.backtest(1), from_scratch[0], "MLP")
    nf.fit(df)
    assert_same(adapter.forecast(), nf.predict(), "MLP")


def test_layers_frozen_for_fine_tuning_are_trained_in_a_backtest(from_scratch):
    df = cases.plain()
    (model,) = fit(df, network()).models
    model.mlp.requires_grad_(False)
    assert_same(adapt(fit(df, model), df).backtest(1), from_scratch[0], "MLP")


def test_trained_weights_that_cannot_be_reset_are_refused():
    class Narrow(MLP):
        def __init__(self):
            super().__init__(**SMALL)

    df = cases.plain()
    nf = fit(df, Narrow())
    assert adapt(nf, df).backtest(1).m.notna().all()
    with pytest.raises(UnsupportedCapability, match="m is trained, and its class cannot be built"):
        adapt(NeuralForecast(nf.models, freq="D"), df)


def test_checking_the_age_of_a_network_changes_nothing():
    df = cases.plain()
    nf = fit(cases.split(df, 10)[0], network(scaler_type="standard"))
    before, data, seed = nf.predict(), nf.dataset.temporal.clone(), torch.get_rng_state()
    adapt(nf, df).backtest(3)
    assert torch.get_rng_state().equal(seed) and nf.dataset.temporal.equal(data)
    assert len(nf.models[0].train_trajectories) == cases.TRAINING["max_steps"]
    pd.testing.assert_frame_equal(nf.predict(), before)
