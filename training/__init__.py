"""Labelled examples in; a bundle, a pre-trained base or a report out."""

from feedlabel.errors import needs_extra

with needs_extra("model"):
    from feedlabel.training.acceleration import accelerate
    from feedlabel.training.cross_validation import Plan, cross_validate
    from feedlabel.training.dataset import Example, read_examples
    from feedlabel.training.evaluation import evaluate
    from feedlabel.training.fitting import fit

__all__ = ["Example", "Plan", "accelerate", "cross_validate", "evaluate", "fit", "read_examples"]
