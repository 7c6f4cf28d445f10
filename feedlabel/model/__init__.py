"""Text to scores. `Classifier.load` opens a bundle; docs/architecture.md follows a text through the files."""

from feedlabel.errors import needs_extra

with needs_extra("model"):
    from feedlabel.model.classifier import Classifier, classifiers_for
    from feedlabel.model.explanation import explain
    from feedlabel.model.recipe import Recipe

__all__ = ["Classifier", "Recipe", "classifiers_for", "explain"]
