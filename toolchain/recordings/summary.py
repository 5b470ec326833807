"""What a recording holds, in brief."""

import numpy as np

from ndtc.recordings.recording import Recording
from ndtc.support.json_object import JsonObject


def summarise(recording: Recording) -> JsonObject:
    """Ready for JSON."""
    counts, bin_s, trials = recording.counts, recording.bin_s, recording.trials
    names = recording.channels or range(counts.shape[1])
    mean = float(counts.mean(dtype=np.float64))
    return {
        "layout": recording.layout,
        "bins": len(counts),
        "bin_s": bin_s,
        "duration_s": bin_s and round(bin_s * len(counts), 6),
        "channels": counts.shape[1],
        "channel_names": recording.channels,
        "silent_channels": [
            name
            for name, active in zip(names, np.count_nonzero(counts, axis=0).tolist(), strict=True)
            if not active
        ],
        "values": "counts" if recording.is_counts else "features",
        "range": [counts.min().item(), counts.max().item()],
        "share_non_zero": np.count_nonzero(counts) / counts.size,
        "mean_rate_hz": mean / bin_s if bin_s and recording.is_counts else None,
        "behaviour": recording.behaviour_name,
        "behaviour_columns": None if recording.behaviour is None else recording.behaviour.shape[1],
        "behaviours": recording.behaviours,
        "trials": None if trials is None else len(trials),
        "rewarded_trials": None if trials is None or trials.rewarded is None else int(trials.rewarded.sum()),
        "scored_bins": int(recording.mask.sum()),
        "notes": recording.notes,
    }
