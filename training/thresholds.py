"""How sure each cheap stage must be, so that together they keep within a budget of accuracy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from feedlabel.model.bundle import Bundle
from feedlabel.model.calibration import Calibration
from feedlabel.model.stages import Stage, StageName
from feedlabel.training.calibrating import Integers, fit_temperature
from feedlabel.training.linear import Floats

LEAST_GAIN = 1.1  # for which a stage is worth having
_LEAST_PRICE = 0.25
_TIGHTEST_BOUND = 0.98


class Choice(BaseModel):
    """What one budget buys, on the texts that no stage was trained on."""

    budget: float
    stages: list[Stage]
    settled: float
    agreement: float  # with the full model, over all texts
    points_lost: float  # estimated: of accuracy or, without labels, of agreement
    speed_up: float  # of the models alone, estimated


class Trial:
    """One stage on the tuning texts. `full` has the full model's scores; `cost` is a share of its time."""

    def __init__(
        self,
        name: StageName,
        logits: Floats,
        full: Floats,
        truth: Integers | None,
        bundle: Bundle,
        cost: float,
    ) -> None:
        self.name, self.cost, self.temperature = name, cost, fit_temperature(logits, full)
        scores = Calibration(temperature=self.temperature).scores(logits)
        self.confidence, self.sure = scores.max(1), bundle.calibration.sure(scores, bundle.labels)
        answers, wanted = scores.argmax(1), full.argmax(1)
        self.differs = answers != wanted
        truth = wanted if truth is None else truth
        # A few hundred labels cannot show 0.3 points directly: lucky disagreements hide real losses. So each
        # has one price, the net share of all of them that the stage loses, with two more taken as lost.
        net = (wanted == truth).sum() - (answers == truth).sum()
        self.points_each = 100 * max((net + 2) / (self.differs.sum() + 2), _LEAST_PRICE) / (len(logits) + 1)

    def settle(self, waiting: NDArray[np.bool_], points: float) -> Integers:
        """The most of the waiting texts that it can settle for so many points, surest first."""
        order = np.argsort(-self.confidence, kind="stable")
        order = order[(waiting & self.sure)[order]]
        # One more is counted than was seen, as in conformal risk control: the next text may be one.
        allowed = self.points_each * (self.differs[order].cumsum() + 1) <= points
        ends = np.flatnonzero(allowed & (np.diff(self.confidence[order], append=-1) < 0))
        return order[: ends[-1] + 1 if len(ends) else 0]

    def stage(self, settled: Integers) -> Stage:
        """Its bound allows twice the disagreement that was seen."""
        disagreement = (self.differs[settled].sum() + 1) / len(settled)
        bound = round(min(max(1 - 2 * disagreement, 0.5), _TIGHTEST_BOUND), 4)
        threshold = self.confidence[settled[-1]]
        return Stage(name=self.name, temperature=self.temperature, threshold=threshold, bound=bound)


def choose(trials: Sequence[Trial], budget: float) -> Choice:
    """The first stage alone, unless all of them together are clearly faster."""
    alone, together = _cascade(trials[:1], budget), _cascade(trials, budget)
    return together if together.speed_up >= LEAST_GAIN * alone.speed_up else alone


def _cascade(trials: Sequence[Trial], budget: float) -> Choice:
    """Each stage may spend an equal share of what those before it have left."""
    waiting, stages, left = np.ones(len(trials[0].sure), bool), [], budget
    differing, lost, cost = 0, 0.0, 0.0
    for number, trial in enumerate(trials):
        if len(settled := trial.settle(waiting, left / (len(trials) - number))):
            stages.append(trial.stage(settled))
            cost += trial.cost * waiting.mean()
            waiting[settled] = False
            seen = int(trial.differs[settled].sum())
            differing += seen
            lost += trial.points_each * seen
            left -= trial.points_each * (seen + 1)
    return Choice(
        budget=budget,
        stages=stages,
        settled=round(1 - waiting.mean(), 4),
        agreement=round(1 - differing / len(waiting), 4),
        points_lost=round(lost, 2),
        speed_up=round(1 / (cost + waiting.mean()), 1),
    )
