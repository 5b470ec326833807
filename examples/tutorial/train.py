"""Stands in for a lab's own work: it makes up two recordings, trains on the first, and saves the results."""

import numpy as np
import torch
from model import Decoder
from scipy.signal import lfilter

random = np.random.default_rng(0)
tuning = random.normal(0, 0.5, (2, 32))
for name in ("evening", "morning"):
    velocity = lfilter([0.3], [1, -0.95], random.normal(size=(2000, 2)), axis=0)
    counts = random.poisson(0.4 * np.exp(velocity @ tuning))
    np.savez(name, counts=counts, velocity=velocity, bin_s=0.02)

torch.manual_seed(0)
model = Decoder()
x, y = (torch.tensor(each).float() for each in (counts, velocity))
model.mean.copy_(x.mean(0))


def loop(bins):
    h, outputs = None, []
    for row in bins:
        output, h = model(row, h)
        outputs.append(output)
    return torch.stack(outputs)


optimizer = torch.optim.Adam(model.parameters(), 0.02)
trials, wanted = (each.view(80, 25, -1).transpose(0, 1) for each in (x, y))
for _ in range(40):
    optimizer.zero_grad()
    (loop(trials) - wanted).square().mean().backward()
    optimizer.step()

torch.save(model.state_dict(), "best.pt")
np.save("outputs", loop(x[:500, None]).detach()[:, 0].numpy())
