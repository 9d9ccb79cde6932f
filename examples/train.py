"""A small transformer, trained on random tokens. Record it with

    warpforge run -o runs/a -- python examples/train.py

The spans are optional: without them, every kernel is still recorded.
"""

import torch
from torch import nn

import warpforge

VOCABULARY, WIDTH, BATCH, TOKENS = 8192, 512, 16, 512


def main(steps: int = 20) -> None:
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
                tokens = torch.randint(VOCABULARY, (BATCH, TOKENS)).cuda()
            with warpforge.span("forward"), torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            with warpforge.span("backward"):
                loss.backward()
            with warpforge.span("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
