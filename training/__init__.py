"""Labelled examples in; a bundle, a pre-trained base or a report out."""

import os

from feedlabel.errors import needs_extra

# oneDNN keeps a kernel for each shape. In training few shapes recur, and the kept ones pin gigabytes of heap.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "128")

with needs_extra("model"):
    from feedlabel.producer.examples import Example, read_examples
    from feedlabel.training.acceleration import accelerate
    from feedlabel.training.cross_validation import Plan, cross_validate
    from feedlabel.training.evaluation import evaluate
    from feedlabel.training.fitting import fit

__all__ = ["Example", "Plan", "accelerate", "cross_validate", "evaluate", "fit", "read_examples"]
