"""What a method can require of a forecaster."""


class Capability:
    """Something that only some forecasters can do. Ask with `forecaster.supports`."""


class SupportsQuantiles(Capability):
    """The forecaster predicts quantiles as well as a point."""
