"""Positions and lengths for the parts of the page that are drawn in HTML."""

import math

from ndtc.profile.phrases import Figures

ROW_HEIGHT, GUTTER = 34, 72


def layer_graph(figures: Figures) -> dict[str, object]:
    """A dot for each row of the layer table, and an arc for each connection."""
    layers = figures["firmware_layers"]
    rows = {layer["name"]: index for index, layer in enumerate(layers)}
    x = GUTTER - 14
    arcs = []
    for end, layer in enumerate(layers):
        for start in (rows[name] for name in layer["reads"]):
            # Feedback swings wider, clear of a forward arc between the same two rows.
            swing = 18 * math.sqrt(abs(end - start)) + (26 if start > end else 6)
            reach = 0 if end == start + 1 else min(x + 12, swing)
            top, bottom = ((row + 0.5) * ROW_HEIGHT for row in (start, end))
            path = f"M{x} {top}C{x - reach:.0f} {top} {x - reach:.0f} {bottom} {x} {bottom}"
            arcs.append({"path": path, "feedback": start > end})
    return {"arcs": arcs, "x": x, "width": GUTTER, "row_height": ROW_HEIGHT}


def error_bars(figures: Figures) -> list[dict[str, object]]:
    errors = [
        (layer["name"], layer["error"]["relative"]) for layer in figures["firmware_layers"] if layer["error"]
    ]
    errors.append(("output", figures["fidelity"]["relative_error"]))
    largest = max((error for _, error in errors if math.isfinite(error)), default=0) or 1
    return [{"name": name, "error": error, "share": min(1, error / largest)} for name, error in errors]
