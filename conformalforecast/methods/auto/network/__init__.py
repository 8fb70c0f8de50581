"""The pretrained network, which gives quantiles of a series' future from its history alone."""
