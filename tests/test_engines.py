import copy
import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, examples
from test_encoder import CPU, random_documents, random_model
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from feedlabel.model import Classifier, Recipe, graphs, int8
from feedlabel.model.batch import Batch
from feedlabel.model.bundle import Bundle
from feedlabel.model.device import Device
from feedlabel.model.engine import Plain, Streams
from feedlabel.model.network import Network
from feedlabel.model.serving import engine_for
from feedlabel.training import fit, quantising

needs_int8 = pytest.mark.skipif(not Device.choose("cpu").int8, reason="this CPU has no VNNI")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
MANY = [document for seed in range(6) for document in random_documents(seed)]


def random_network(family="bert", pooling="cls"):
    recipe = Recipe(layout="multi-cls", max_sentences=2, pooling=pooling)
    return Network(random_model(family), recipe, 3).eval().requires_grad_(False)


def in_float32(network, documents):
    return Plain(network.encoder, network.head, CPU, 10_000)(documents)


@needs_int8
@pytest.mark.parametrize("pooling", ["cls", "tokens"])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_int8_is_close_to_float32_and_owes_nothing_to_the_batch(family, pooling):
    network = random_network(family, pooling)
    ranges = int8.measure_ranges(network.encoder, [Batch.pack(random_documents(99), CPU)])
    engine = Streams(int8.quantised(network.encoder, ranges, Device.choose("cpu").dtype), network.head)
    engine.cores = 2
    together, expected = engine(MANY), in_float32(network, MANY)
    assert (together - expected).abs().mean() < 0.2 * expected.std(0).mean()
    torch.testing.assert_close(torch.cat([engine([each]) for each in MANY]), together, atol=1e-5, rtol=0)


@needs_int8
def test_a_fitted_bundle_is_served_in_int8_unless_a_precision_is_named(bundle, classifier):
    wide, items = Classifier.load(bundle, precision="float32"), [each.item for each in examples(30, seed=3)]
    assert (classifier.runs_on, wide.runs_on) == ("cpu, int8", "cpu, float32")
    for narrow, exact in zip(classifier.classify(items), wide.classify(items), strict=True):
        assert narrow.scores == pytest.approx(exact.scores, abs=0.02)


@needs_int8
def test_an_engine_that_fails_its_check_at_start_up_gives_way_to_a_wider_type(bundle, caplog):
    loaded = Bundle.load(bundle)
    loaded.parts["ranges"] = {name: span / 100 for name, span in loaded.parts["ranges"].items()}
    with caplog.at_level(logging.WARNING):
        classifier = Classifier(loaded, Device.choose("cpu"))
    assert "int8" not in classifier.runs_on
    assert "Not using int8" in caplog.text
    assert classifier.classify([examples(1)[0].item])[0].label == "weather"


@needs_int8
def test_a_model_that_int8_would_move_too_far_gets_no_ranges(tmp_path, tiny_recipe, monkeypatch):
    monkeypatch.setattr(quantising, "_MOST_SHIFT", 1e-9)
    fit(examples(30), tmp_path / "out", tiny_recipe.replace(epochs=1))
    assert "int8" not in Classifier.load(tmp_path / "out").runs_on


def test_attention_in_bfloat16_survives_scores_that_would_overflow():
    from feedlabel.model.attention import attention

    torch.manual_seed(0)
    query, key, value = torch.randn(3, 5, 2, 9, 16).bfloat16()
    query[0] *= 200
    with torch.inference_mode():
        found = attention(query, key, value, 0).float()
    expected = functional.scaled_dot_product_attention(query.float(), key.float(), value.float())
    assert found.isfinite().all()
    assert (found - expected).abs().mean() < 0.02


@sdpa_kernel(SDPBackend.MATH)
def window_by_window(query, key, value, query_starts, key_starts, most_queries, most_keys):
    """What the CUDA kernel computes. It leaves the rows past the last window undefined."""
    mixed = torch.full_like(query, torch.nan)
    for spans in zip(query_starts, query_starts[1:], key_starts, key_starts[1:], strict=False):
        asking, asked = slice(*spans[:2]), slice(*spans[2:])
        assert spans[1] - spans[0] <= most_queries and spans[3] - spans[2] <= most_keys
        parts = (each.transpose(0, 1) for each in (query[asking], key[asked], value[asked]))
        mixed[asking] = functional.scaled_dot_product_attention(*parts).transpose(0, 1)
    return mixed


@pytest.mark.parametrize("pooling", ["cls", "tokens"])
def test_the_gpu_engines_frames_give_the_plain_result(monkeypatch, pooling):
    calls = []
    monkeypatch.setattr(graphs, "varlen_attn", lambda *given: calls.append(1) or window_by_window(*given))
    network = random_network(pooling=pooling)
    engine = graphs.Graphs(network.encoder, network.head, CPU, 1024, 512, network.head.slots)
    for documents in (MANY, MANY[:1], MANY[7:20]):  # a frame still holds the last batch's tokens
        torch.testing.assert_close(engine(documents), in_float32(network, documents), atol=1e-4, rtol=0)
    assert calls


@needs_cuda
@pytest.mark.parametrize("pooling", ["cls", "tokens"])
def test_cuda_graphs_pass_their_check_and_agree_with_float32(pooling):
    network = random_network(pooling=pooling)
    engine, runs_on = engine_for(copy.deepcopy(network), None, Device.choose("cuda"), MANY[:3], 512)
    assert runs_on.endswith("graphs")
    torch.testing.assert_close(engine(MANY), in_float32(network, MANY), atol=0.05, rtol=0)


@needs_cuda
def test_threads_that_share_cuda_graphs_get_their_own_results():
    network, parts = random_network(), [MANY[start : start + 9] for start in range(40)] * 5
    engine, _ = engine_for(network, None, Device.choose("cuda"), MANY[:3], 512)
    alone = [engine(part) for part in parts]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(engine, parts)), alone, atol=1e-3, rtol=0)


def test_the_gpu_benchmark_rehearses_without_the_products_other_dependencies():
    absent = "import sys; sys.modules.update(dict.fromkeys(['pydantic', 'kafka', 'redis', 'nltk', 'ftfy']))"
    script = (
        f"{absent}; import runpy; runpy.run_path({str(ROOT / 'benchmarks/gpu.py')!r}, run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, "--quick"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tweets"]["cosine_to_float32"] > 0.5
