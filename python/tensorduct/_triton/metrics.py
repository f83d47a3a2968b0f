"""A model's own Prometheus metrics. The daemon holds the values, so all instances share them."""

import enum
from collections.abc import Mapping, Sequence

from .daemon import ask


class _Kind(enum.Enum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


class Metric:
    def __init__(self, number: int) -> None:
        """Use `MetricFamily.Metric`."""
        self._number = number

    def _apply(self, action: str, value: float) -> float:
        # As text, since JSON has no NaN or infinities.
        return float(ask("metric", action=action, number=self._number, value=repr(float(value))))

    def increment(self, value: float) -> None:
        self._apply("increment", value)

    def set(self, value: float) -> None:
        self._apply("set", value)

    def observe(self, value: float) -> None:
        self._apply("observe", value)

    def value(self) -> float:
        return self._apply("value", 0)


_Metric = Metric


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = _Kind

    def __init__(self, name: str, description: str, kind: _Kind) -> None:
        if not (isinstance(name, str) and isinstance(description, str) and isinstance(kind, _Kind)):
            raise TypeError("a MetricFamily needs a name, a description and one of its kinds")
        self._family = {"name": name, "help": description, "kind": kind.value}
        ask("metric", action="family", **self._family)

    def Metric(self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None) -> _Metric:
        bounds = None if buckets is None else [repr(float(bound)) for bound in buckets]
        return _Metric(ask("metric", action="metric", labels=dict(labels or {}), buckets=bounds, **self._family))
