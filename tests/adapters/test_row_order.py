import numpy as np
import pytest
from mlforecast import MLForecast
from panels import noisy_panel
from sklearn.linear_model import LinearRegression

import conformalforecast as cf
from conformalforecast.adapters import MLForecastAdapter


def test_training_windows_in_another_row_order_are_not_taken_for_new_data():
    df = noisy_panel()
    mlf = MLForecast(LinearRegression(), freq="D", lags=[1]).fit(df)
    forecaster = MLForecastAdapter(mlf=mlf, train_df=df, horizon=2)
    values, origins = df["y"].to_numpy().reshape(12, -1)[::-1], range(60, 80)
    truths = np.stack([values[:, n : n + 2] for n in origins], axis=1)
    with pytest.raises(cf.InvalidInput, match=r"forecaster\.ids"):
        cf.SplitConformal().calibrate(forecaster, [values[:, :n] for n in origins], truths)
