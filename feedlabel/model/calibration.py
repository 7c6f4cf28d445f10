"""From logits to scores that mean what they say, and the score below which a label is withheld."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field


class Calibration(BaseModel):
    temperature: float = Field(1.0, gt=0)
    thresholds: dict[str, float] = {}  # under its threshold, a top label gives `uncertain`

    def scores(self, logits: NDArray[Any]) -> NDArray[np.float64]:
        scaled = logits.astype(np.float64) / self.temperature
        raised = np.exp(scaled - scaled.max(1, keepdims=True))
        scores: NDArray[np.float64] = (raised / raised.sum(1, keepdims=True)).round(6)
        return scores

    def sure(self, scores: NDArray[np.float64], labels: list[str]) -> NDArray[np.bool_]:
        """Whether each row's top label reaches its threshold."""
        least = np.array([self.thresholds.get(label, 0.0) for label in labels])
        reached: NDArray[np.bool_] = scores.max(1) >= least[scores.argmax(1)]
        return reached
