"""Features of the Myo recordings: the log of each channel's mean magnitude over 200 ms, every 50 ms."""

import numpy as np


def gestures(data, trials):
    features, labels = [], []
    for path in sorted(each for trial in trials for each in data.glob(f"myo/trial_{trial}/R_*.csv")):
        windows = np.lib.stride_tricks.sliding_window_view(np.loadtxt(path, delimiter=","), 40, axis=0)
        features.append(np.log(np.abs(windows[::10]).mean(axis=2), dtype=np.float32))
        labels += [int(path.stem[-1])] * len(features[-1])
    return np.vstack(features), np.array(labels)
