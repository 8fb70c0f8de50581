"""Pretrain the network, and write its weights into the package. It needs torch."""

import argparse
from collections import deque

import numpy as np
import torch
from tqdm import trange

from conformalforecast.methods.auto.network import model
from training import generator
from training.examples import Examples, joined, mixed_examples

ROUNDS = 800
ORIGIN_WIDTH, STEP_WIDTH = 256, 128
BATCH = 1024
RATE = 0.002
# Making examples costs more than learning from them, so each is used in this many rounds.
REUSES = 2


def initial_weights(sample: Examples) -> dict[str, torch.Tensor]:
    """The last layer, and each block's, start at zero: a plain band around the base forecast."""

    def matrix(inputs: int, outputs: int) -> torch.Tensor:
        return torch.randn(inputs, outputs) / (3 * inputs) ** 0.5

    outputs = model.GAPS.stop + sample.anchors.shape[-1]
    weights = {
        "origin": matrix(sample.origin.shape[-1], ORIGIN_WIDTH),
        "shared": matrix(ORIGIN_WIDTH, STEP_WIDTH),
        "output": torch.zeros(STEP_WIDTH, outputs),
    }
    weights |= {f"{name} bias": torch.zeros(w.shape[1]) for name, w in weights.items()}
    weights["step"] = matrix(sample.cell.shape[-1], STEP_WIDTH)
    stages = ("origin", model.ORIGIN_BLOCKS, ORIGIN_WIDTH), ("step", model.STEP_BLOCKS, STEP_WIDTH)
    for name, blocks, width in stages:
        for block in range(blocks):
            weights[f"{name} {block} in"] = matrix(width, width)
            weights[f"{name} {block} in bias"] = torch.zeros(width)
            weights[f"{name} {block} out"] = torch.zeros(width, width)
    return {name: values.requires_grad_() for name, values in weights.items()}


def loss_of(weights: dict[str, torch.Tensor], batch: Examples) -> torch.Tensor:
    """The pinball loss. A quantile below a floor counts as on it, which is how zeros get their mass."""
    # Half precision doubles the speed on processors that have it, and is far slower on others.
    precision = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    cast = {name: values.to(precision) for name, values in weights.items()}
    hidden = model.hidden(cast, batch.origin.to(precision), batch.cell.to(precision))
    output = model.layer(cast, "output", hidden).float()
    quantiles = model.quantiles_of(output, batch.anchors.flatten(0, 1), torch)

    target, floor = batch.target.reshape(-1, 1), batch.floor.reshape(-1, 1)
    floored = torch.maximum(quantiles.detach(), floor)
    side = torch.tensor(model.PROBABILITIES).float() - (target < quantiles).float()
    is_spared = target.isnan() | ((target <= floor) & (quantiles < floor))
    losses = (target.nan_to_num() - quantiles) * side * ~is_spared / model.loss_unit(floored)
    return (losses @ torch.tensor(model.LOSS_WEIGHTS).float()).mean()


def train(rounds: int) -> dict[str, torch.Tensor]:
    rng = np.random.default_rng(0)
    generator.seed(0)
    torch.manual_seed(0)
    recent = deque([mixed_examples(rng)], maxlen=REUSES)
    weights = initial_weights(recent[0])
    inner = [name for name, values in weights.items() if values.ndim == 2 and name != "output"]
    optimizers = [
        torch.optim.Muon(
            [weights[name] for name in inner], weight_decay=0.05, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(
            [w for name, w in weights.items() if name not in inner], betas=(0.9, 0.99)
        ),
    ]
    for number in trange(rounds, mininterval=10):
        recent.append(mixed_examples(rng))
        tensors = [torch.from_numpy(array) for array in joined(list(recent))]
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = RATE * min(
                (number + 1) / 15, 1, 1.3 * (1 - number / rounds)
            )
        for rows in torch.randperm(len(tensors[0])).split(BATCH)[:-1]:
            loss_of(weights, Examples(*(tensor[rows] for tensor in tensors))).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--out", default=model.WEIGHTS)
    arguments = parser.parse_args()
    # With one thread, one machine always gives the same weights.
    torch.set_num_threads(1)
    trained = train(arguments.rounds)
    np.savez(arguments.out, **{name: w.detach().half().numpy() for name, w in trained.items()})
