"""Labelled examples in, a bundle out."""

from feedlabel.errors import needs_extra

with needs_extra("model"):
    from feedlabel.training.dataset import Example, read_examples
    from feedlabel.training.fitting import fit

__all__ = ["Example", "fit", "read_examples"]
