"""Hartl and Kruschwitz: a sequence-to-sequence model rewrites the body, with top-k and top-p sampling."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from feedlabel.model.preprocessor import MOST_CHARACTERS_PER_TOKEN, overlapping
from feedlabel.model.recipe import Summarising
from feedlabel.model.summaries import Summary, seed_of
from feedlabel.model.text import Document, characters

_PIECE_TOKENS, _OVERLAP_TOKENS, _MOST_PIECES = 1000, 50, 8
_SHORTEST_TOKENS = 40  # a shorter body is its own summary
_PIECES_PER_BATCH = 8


@dataclass(frozen=True)
class _Piece:
    owner: int
    ids: list[int]
    seed: int


class Abstractive:
    def __init__(self, model: Any, tokenizer: Any, options: Summarising, cache_name: str) -> None:
        self.model, self.tokenizer, self.options = model, tokenizer, options
        self.cache_name: str | None = cache_name
        self.piece_tokens = min(_PIECE_TOKENS, getattr(model.config, "max_position_embeddings", 1024) - 2)
        self.raw = tokenizer.backend_tokenizer
        self.raw.no_padding()
        self.raw.no_truncation()
        self.raw.encode_special_tokens = True
        # What the tokenizer puts around a text: BART has a token at each end, and T5 only at the last.
        *self.opening, self.closing = self.raw.encode("").ids

    def __call__(self, documents: Sequence[Document]) -> list[Summary]:
        pieces: list[_Piece] = []
        coverages = []
        for owner, document in enumerate(documents):
            text = document.body[: self.piece_tokens * _MOST_PIECES * MOST_CHARACTERS_PER_TOKEN]
            encoding = self.raw.encode(text, add_special_tokens=False)
            if len(encoding) < _SHORTEST_TOKENS:
                coverages.append(1.0)
                continue
            ids = encoding.ids
            spans = overlapping(len(encoding), self.piece_tokens, _OVERLAP_TOKENS, _MOST_PIECES)
            pieces += (_Piece(owner, ids[span], seed_of(document) + span.start) for span in spans)
            read = text[: encoding.offsets[spans[-1].stop - 1][1]]
            coverages.append(characters(read) / characters(document.body))

        by_length = sorted(range(len(pieces)), key=lambda index: len(pieces[index].ids))
        written: dict[int, str] = {}
        for start in range(0, len(pieces), _PIECES_PER_BATCH):
            group = by_length[start : start + _PIECES_PER_BATCH]
            written.update(zip(group, self._generate([pieces[index] for index in group]), strict=True))
        words: dict[int, list[str]] = defaultdict(list)
        for index, piece in enumerate(pieces):
            words[piece.owner] += written[index].split()
        return [
            Summary(body=" ".join(words[owner]) or document.body, coverage=coverage)
            for owner, (document, coverage) in enumerate(zip(documents, coverages, strict=True))
        ]

    def _generate(self, pieces: list[_Piece]) -> list[str]:
        rows = [[*self.opening, *piece.ids, self.closing] for piece in pieces]
        longest = max(map(len, rows))
        sampler = _Sampler(pieces, self.options, self.model.generation_config.eos_token_id)
        output = self.model.generate(
            input_ids=self._tensor(
                [row + [self.tokenizer.pad_token_id] * (longest - len(row)) for row in rows]
            ),
            attention_mask=self._tensor([[1] * len(row) + [0] * (longest - len(row)) for row in rows]),
            logits_processor=transformers.LogitsProcessorList([sampler]),
            do_sample=False,
            num_beams=1,
            length_penalty=1.0,
            early_stopping=False,
            min_length=0,
            max_length=max(sampler.most) + 3,
        )
        return list(self.raw.decode_batch(output.tolist(), skip_special_tokens=True))

    def _tensor(self, rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)


class _Sampler(transformers.LogitsProcessor):
    """Sampling in which each row has its own seed and length, where `generate` has one for the whole batch.

    The likeliest token after adding Gumbel noise is a sample from the distribution.
    """

    def __init__(self, pieces: list[_Piece], options: Summarising, end: int) -> None:
        self.generators = [torch.Generator().manual_seed(piece.seed) for piece in pieces]
        self.fewest = [round(len(piece.ids) * options.ratio * 0.8) for piece in pieces]
        self.most = [round(len(piece.ids) * options.ratio * 1.2) + 2 for piece in pieces]
        self.filters = transformers.LogitsProcessorList(
            [transformers.TopKLogitsWarper(options.top_k), transformers.TopPLogitsWarper(options.top_p)]
        )
        self.end = end

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        written = input_ids.shape[1]
        scores = scores.clone()
        scores[[written < fewest for fewest in self.fewest], self.end] = -torch.inf
        uniform = torch.stack([torch.rand(scores.shape[1], generator=each) for each in self.generators])
        noisy = self.filters(input_ids, scores) - (-uniform.clamp(min=1e-20).log()).log().to(scores.device)
        noisy[[written >= most for most in self.most], self.end] = torch.inf
        return noisy
