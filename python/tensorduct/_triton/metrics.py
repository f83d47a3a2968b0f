"""A model's own Prometheus metrics. The daemon holds the values, so all instances share them."""

import enum
from collections.abc import Iterable, Mapping

from .arguments import Text, real, text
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
        return float(ask("metric", action=action, number=self._number, value=repr(real(value))))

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

    def __init__(self, name: Text, description: Text, kind: _Kind) -> None:
        if not isinstance(kind, _Kind):
            raise TypeError("a MetricFamily's kind must be its COUNTER, GAUGE or HISTOGRAM")
        self._family = {"name": text(name, "name"), "help": text(description, "description"), "kind": kind.value}
        ask("metric", action="family", **self._family)

    def Metric(self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None) -> _Metric:
        bounds = None if buckets is None else [repr(float(bound)) for bound in buckets]
        return _Metric(ask("metric", action="metric", labels=dict(labels or {}), buckets=bounds, **self._family))
