"""A small transformer, trained on random tokens. Record it with

    warpforge run -o runs/a -- python examples/train.py

The spans are optional: without them, every kernel is still recorded.
"""

import argparse

import torch
from torch import nn

import warpforge

VOCABULARY, WIDTH, TOKENS = 8192, 1024, 1024


def main(batch: int, steps: int) -> None:
    layer = nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.TransformerEncoder(layer, 4),
        nn.Linear(WIDTH, VOCABULARY),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(steps):
        with warpforge.span("step", step=step):
            with warpforge.span("load batch"):
                tokens = torch.randint(VOCABULARY, (batch, TOKENS)).cuda()
            with warpforge.span("forward"), torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            with warpforge.span("backward"):
                loss.backward()
            with warpforge.span("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=30)
    main(**vars(parser.parse_args()))
