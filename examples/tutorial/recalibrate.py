"""Stands in for a lab's recalibration: it centres the model's input on the evening's recording."""

import numpy as np
import torch

weights = torch.load("best.pt")
weights["mean"] = torch.tensor(np.load("evening.npz")["counts"]).float().mean(0)
torch.save(weights, "evening.pt")
