import random

import pytest
import torch
import transformers

from feedlabel.model.batch import Batch
from feedlabel.model.encoded import Encoded, Window, within_budget
from feedlabel.model.encoder import PackedEncoder, StockEncoder, encoder_for

CPU = torch.device("cpu")
SIZE = {"vocab_size": 200, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
FAMILIES = {
    "bert": PackedEncoder,
    "roberta": PackedEncoder,
    "xlm-roberta": PackedEncoder,
    "distilbert": PackedEncoder,
    "electra": StockEncoder,
    "modernbert": StockEncoder,
}


def random_model(family):
    torch.manual_seed(0)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
    config = transformers.AutoConfig.for_model(family, **SIZE, **ids, pad_token_id=1)
    model = transformers.AutoModel.from_config(config).eval()
    for parameter in model.parameters():  # biases and norms start at values that would hide a slip
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def random_documents(seed=0):
    chance = random.Random(seed)
    windows = []
    for length in [3, 17, 17, 17, 17, 40, 9, 120, 40]:
        cls = sorted([0, *chance.sample(range(1, length), chance.randint(0, 2))])
        windows.append(Window([chance.randrange(3, 200) for _ in range(length)], cls))
    return [Encoded([window], 1.0) for window in windows]


def one_by_one(model, documents, batch):
    windows = [documents[owner].windows[0] for owner in batch.owners.tolist()]
    device = batch.ids.device
    return torch.cat(
        [model(torch.tensor([w.ids], device=device)).last_hidden_state[0, w.cls] for w in windows]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_cls_vectors_equal_transformers_own_in_float32(family):
    model, documents = random_model(family), random_documents()
    batch, encoder = Batch.pack(documents, CPU), encoder_for(model)
    assert type(encoder) is FAMILIES[family]
    torch.testing.assert_close(encoder(batch), one_by_one(model, documents, batch), atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_gradients_equal_transformers_own(family):
    model, documents = random_model(family), random_documents()
    batch = Batch.pack(documents, CPU)
    used = [parameter for name, parameter in model.named_parameters() if "pooler" not in name]
    ours = torch.autograd.grad(encoder_for(model)(batch).sin().mean(), used)
    theirs = torch.autograd.grad(one_by_one(model, documents, batch).sin().mean(), used)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_linear_layers_see_no_padding_and_the_last_layer_only_cls_tokens():
    model, documents = random_model("bert"), random_documents()
    rows = []
    for layer in model.encoder.layer:
        layer.intermediate.dense.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    encoder_for(model)(Batch.pack(documents, CPU))
    tokens = sum(document.tokens for document in documents)
    assert rows == [tokens, tokens, sum(len(document.windows[0].cls) for document in documents)]


@pytest.mark.parametrize("budget", [1, 50, 130, 10_000])
def test_groups_hold_each_document_once_and_keep_to_the_budget(budget):
    documents = random_documents()
    groups = list(within_budget(documents, budget))
    assert sorted(index for group in groups for index in group) == list(range(len(documents)))
    assert all(len(group) == 1 or sum(documents[i].tokens for i in group) <= budget for group in groups)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("family", FAMILIES)
def test_cuda_agrees_with_transformers_own(family):
    model, documents = random_model(family).cuda(), random_documents()
    batch = Batch.pack(documents, torch.device("cuda"))
    torch.testing.assert_close(
        encoder_for(model)(batch), one_by_one(model, documents, batch), atol=1e-3, rtol=0
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize(("family", "most_cls"), [("bert", 3), ("roberta", 1), ("distilbert", 1)])
def test_cuda_gradients_in_bfloat16_are_close_to_transformers_own(family, most_cls):
    model, documents = random_model(family).cuda(), random_documents()
    for document in documents:
        del document.windows[0].cls[most_cls:]
    batch = Batch.pack(documents, torch.device("cuda"))
    used = [parameter for name, parameter in model.named_parameters() if "pooler" not in name]
    with torch.autocast("cuda", torch.bfloat16):
        vectors = encoder_for(model)(batch)
    ours = torch.autograd.grad(vectors.float().sin().mean(), used)
    theirs = torch.autograd.grad(one_by_one(model, documents, batch).sin().mean(), used)
    ours, theirs = (torch.cat([each.flatten() for each in found]) for found in (ours, theirs))
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_attention_dropout_on_cuda_is_random_and_unbiased():
    batch = Batch.pack(random_documents(), torch.device("cuda"))
    torch.manual_seed(0)
    given = torch.randn(3, len(batch.ids), 4, 8, device="cuda").bfloat16()
    whole = batch.attend(*given, at_cls=False, dropout=0).float()
    draws = torch.stack([batch.attend(*given, at_cls=False, dropout=0.1).float() for _ in range(400)])
    assert (draws[0] - whole).norm() > 0.1 * whole.norm()
    assert (draws.mean(0) - whole).norm() < 0.03 * whole.norm()
