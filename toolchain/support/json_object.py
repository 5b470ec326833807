"""The type of what is read from JSON or on its way there: manifests, records and summaries."""

from typing import Any

type JsonObject = dict[str, Any]
