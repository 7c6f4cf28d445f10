"""The GPU engine beside transformers with bfloat16, length sorting and torch.compile.

python benchmarks/gpu.py [--quick]

It needs only torch, transformers and this checkout: the weights are seeded noise, and nothing is downloaded.
--quick is a rehearsal with a tiny model, which also runs on a CPU.
"""

import argparse
import copy
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
import transformers

# The packages' own __init__ files would import pydantic and the rest, which these modules do not need.
for package in ("feedlabel", "feedlabel.model"):
    sys.modules[package] = ModuleType(package)
    sys.modules[package].__path__ = [str(Path(__file__).parents[1].joinpath(*package.split(".")))]

from feedlabel.model.batch import Batch  # noqa: E402
from feedlabel.model.encoded import Encoded, Window, within_budget  # noqa: E402
from feedlabel.model.encoder import encoder_for  # noqa: E402
from feedlabel.model.engine import Plain, in_order  # noqa: E402
from feedlabel.model.graphs import Graphs  # noqa: E402

WHERE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BUDGET = 32_768
LEAST_COSINE = 0.99


def made_up(count: int, median: int, spread: float) -> list[Encoded]:
    chance = np.random.default_rng(0)
    lengths = chance.lognormal(np.log(median), spread, count).clip(4, 512).astype(int)
    return [Encoded([Window(chance.integers(1, 30_000, n).tolist(), [0])], 1) for n in lengths]


def by_document(vectors: torch.Tensor, batch: Batch) -> torch.Tensor:
    return vectors[batch.owners.argsort()]


def stock(model: Callable, documents: list[Encoded]) -> torch.Tensor:
    rows = [each.windows[0].ids for each in documents]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for line, row in zip(ids, rows, strict=True):
        line[: len(row)] = row
    moved = torch.from_numpy(ids).to(WHERE, non_blocking=True)
    return model(input_ids=moved, attention_mask=moved != 0).last_hidden_state[:, 0].float()


@torch.inference_mode()
def sorted_stock(model: Callable, documents: list[Encoded]) -> torch.Tensor:
    groups = list(within_budget(documents, BUDGET))
    return in_order(groups, [stock(model, [documents[index] for index in group]) for group in groups])


def seconds(work: Callable[[], object]) -> float:
    """The median of three, after one that compiles and warms."""
    taken = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        if WHERE.type == "cuda":
            torch.cuda.synchronize()
        taken.append(time.perf_counter() - started)
    return float(np.median(taken[1:]))


def compare(ours: Callable[[], object], theirs: Callable[[], object], documents: list[Encoded]) -> dict:
    tokens, mine, other = sum(each.tokens for each in documents), seconds(ours), seconds(theirs)
    return {
        "tokens_per_second": round(tokens / mine),
        "baseline_tokens_per_second": round(tokens / other),
        "ratio": round(other / mine, 2),
    }


def training_steps(model: torch.nn.Module, documents: list[Encoded], wrap: Callable) -> dict:
    optimiser = torch.optim.AdamW(model.train().parameters(), 1e-6, fused=True)
    encoder, compiled = encoder_for(model), wrap(model)

    def epoch(forward: Callable, ordered: list[Encoded]) -> None:
        for start in range(0, len(ordered), 32):
            with torch.autocast(WHERE.type, torch.bfloat16):
                loss = forward(ordered[start : start + 32]).float().square().mean()
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()

    return compare(
        lambda: epoch(lambda part: encoder(Batch.pack(part, WHERE)), documents),
        lambda: epoch(lambda part: stock(compiled, part), sorted(documents, key=lambda each: each.tokens)),
        documents,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    if WHERE.type != "cuda" and not quick:
        sys.exit("torch sees no CUDA device. --quick rehearses the rest on a CPU.")
    torch.manual_seed(0)
    size = {"dim": 64, "hidden_dim": 128, "n_heads": 2, "n_layers": 2} if quick else {}
    exact = transformers.DistilBertModel(transformers.DistilBertConfig(attention_dropout=0, **size))
    narrow = copy.deepcopy(exact.to(WHERE).eval()).bfloat16()
    wrap = (lambda model: model) if quick else (lambda model: torch.compile(model, dynamic=True))
    given = (encoder_for(narrow), by_document, WHERE, BUDGET)
    engine, baseline = Graphs(*given, 512, 1) if WHERE.type == "cuda" else Plain(*given), wrap(narrow)
    report: dict[str, object] = {"device": torch.cuda.get_device_name() if WHERE.type == "cuda" else "cpu"}
    feeds = {
        "tweets": made_up(40 if quick else 40_000, 42, 0.5),
        "articles": made_up(4 if quick else 4000, 450, 0.6),
    }
    for name, documents in feeds.items():
        found, expected = engine(documents[:200]), sorted_stock(exact, documents[:200])
        # Centred, since with random weights every text's vector is nearly the same.
        centre = expected.mean(0)
        cosine = float(torch.cosine_similarity(found - centre, expected - centre).mean())
        own = float(
            torch.cosine_similarity(sorted_stock(narrow, documents[:200]) - centre, expected - centre).mean()
        )
        if not cosine >= min(LEAST_COSINE, 2 * own - 1):
            sys.exit(f"On {name} the engine has cosine {cosine:.4f} to float32, and transformers {own:.4f}.")
        timings = compare(partial(engine, documents), partial(sorted_stock, baseline, documents), documents)
        report[name] = {"cosine_to_float32": round(cosine, 4), **timings}
    report["training_on_tweets"] = training_steps(exact, feeds["tweets"][:1280], wrap)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
