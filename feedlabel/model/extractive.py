"""Miller (2019): cluster a body's sentence vectors, and keep the sentence nearest each centre."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from feedlabel.model.batch import Batch
from feedlabel.model.encoded import Encoded, Window, within_budget
from feedlabel.model.encoder import encoder_for
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.sentences import split_sentences
from feedlabel.model.summaries import Summary, seed_of, selection
from feedlabel.model.text import Document

SENTENCE_TOKENS = 128
_MOST_SENTENCES = 300
_BATCH_TOKENS = 4096


class Extractive:
    def __init__(self, model: Any, sentence_route: Preprocessor, ratio: float, cache_name: str) -> None:
        self.model, self.encoder = model, encoder_for(model)
        self.sentence_route, self.ratio = sentence_route, ratio
        self.cache_name: str | None = cache_name

    def __call__(self, documents: Sequence[Document]) -> list[Summary]:
        split = [
            list(dict.fromkeys(islice(split_sentences(each.body), _MOST_SENTENCES))) for each in documents
        ]
        vectors = iter(self._embed([sentence for sentences in split for sentence in sentences]))
        summaries = []
        for document, sentences in zip(documents, split, strict=True):
            kept = self._choose(np.array(list(islice(vectors, len(sentences)))), seed_of(document))
            summaries.append(selection(document, [sentences[index] for index in kept]))
        return summaries

    @torch.no_grad()
    def _embed(self, sentences: list[str]) -> list[NDArray[np.float64]]:
        """Each sentence's mean token vector."""
        encoded = self.sentence_route.encode([Document("", sentence) for sentence in sentences])
        # The encoder gives vectors where it is told the CLS tokens are: here, everywhere.
        whole = [
            Encoded([Window(w.ids, list(range(len(w.ids))))], 1.0) for each in encoded for w in each.windows
        ]
        means = {}
        for group in within_budget(whole, _BATCH_TOKENS):
            batch = Batch.pack([whole[index] for index in group], self.model.device)
            parts = self.encoder(batch).cpu().double().split(batch.cls_counts.tolist())
            for owner, part in zip(batch.owners.tolist(), parts, strict=True):
                means[group[owner]] = part.mean(0).numpy()
        return [means[index] for index in range(len(sentences))]

    def _choose(self, vectors: NDArray[np.float64], seed: int) -> list[int]:
        clusters = max(round(len(vectors) * self.ratio), 1)
        if clusters >= len(vectors):
            return list(range(len(vectors)))
        means = KMeans(clusters, n_init=1, random_state=seed)
        distances = means.fit_transform(vectors)  # (sentences, clusters)
        # Both sentences of a pair are equally near their centre: take the earlier, whatever the rounding.
        nearest = distances <= distances.min(0) * 1.001 + 1e-4
        return sorted(set(nearest.argmax(0).tolist()))
