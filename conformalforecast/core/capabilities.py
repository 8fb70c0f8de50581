"""What a method can require of a forecaster."""


class Capability:
    """Something that only some forecasters can do. Ask with `forecaster.supports`.

    The class itself is the marker: pass it, not an instance.

    Examples:
        >>> from conformalforecast.adapters import CallableAdapter
        >>> class SupportsPaths(Capability):
        ...     pass
        >>> class Simulator(CallableAdapter):
        ...     def supports(self, capability):
        ...         return capability is SupportsPaths or super().supports(capability)
        >>> simulator = Simulator(lambda y: y[:, -1:], horizon=1)
        >>> simulator.supports(SupportsPaths), simulator.supports(SupportsQuantiles)
        (True, False)
    """


class SupportsQuantiles(Capability):
    """The forecaster predicts quantiles as well as a point.

    Examples:
        >>> from statsforecast import StatsForecast
        >>> from statsforecast.models import CrostonClassic, Naive
        >>> from utilsforecast.data import generate_series
        >>> from conformalforecast.adapters import StatsForecastAdapter
        >>> for model in (Naive(), CrostonClassic()):
        ...     sf = StatsForecast([model], freq="D")
        ...     forecaster = StatsForecastAdapter(sf, generate_series(1), horizon=1)
        ...     print(model, forecaster.supports(SupportsQuantiles))
        Naive True
        CrostonClassic False
    """
