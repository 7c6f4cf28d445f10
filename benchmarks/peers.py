"""What one would otherwise assemble: a bundle's own weights on other runtimes, in memory.

Each is given text that is already normalised, and tokenises and sorts it by length.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from feedlabel.model.bundle import Bundle, find_bundle
from feedlabel.model.encoded import Encoded, Window, within_budget

sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF would report their use

CORES = torch.get_num_threads()
Run = Callable[[dict[str, np.ndarray]], np.ndarray]


class Setting(NamedTuple):
    streams: int  # batches in flight, which share the cores
    tokens: int  # in a batch


def settings_of(peer: str) -> list[Setting]:
    streams = {1, CORES} if "int8" in peer else {1}
    return [Setting(each, tokens) for each in sorted(streams) for tokens in (256, 512, 1024, 2048)]


class Stock(torch.nn.Module):
    """transformers' forward pass under the bundle's head."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.base, self.head = bundle.network.base, bundle.network.head
        self.pooled = bundle.preprocessor.recipe.pooling == "tokens"
        self.eval()

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        out = self.base(input_ids=ids, attention_mask=mask, output_hidden_states=self.pooled)
        vectors = out.last_hidden_state[:, 0]
        if self.pooled:
            upper = out.hidden_states[1 + len(out.hidden_states[1:]) // 2 :]
            weights = mask[..., None].to(vectors.dtype)
            vectors = (sum(upper) * weights).sum(1) / weights.sum(1) / len(upper)
        return self.head.out(self.head.dense(vectors).relu() if self.head.dense else vectors)


class Peer:
    def __init__(self, name: str, model: str, folder: Path, most_tokens: int) -> None:
        self.name, self.model, self.folder = name, model, folder
        self.tokenizer = Tokenizer.from_file(str(find_bundle(model) / "tokenizer.json"))
        self.tokenizer.enable_truncation(most_tokens)
        self.most_tokens = most_tokens
        self.runtime = cache(self._runtime)

    def logits(self, texts: list[str], setting: Setting) -> np.ndarray:
        rows = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        groups = list(within_budget([Encoded([Window(row, [0])], 1) for row in rows], setting.tokens))
        if self.name == "pipeline":
            parts = [self.runtime(1)([texts[index] for index in group]) for group in groups]
        else:
            with ThreadPoolExecutor(setting.streams) as pool:
                batches = (_padded([rows[index] for index in group]) for group in groups)
                parts = list(
                    (pool.map if setting.streams > 1 else map)(self.runtime(setting.streams), batches)
                )
        return np.concatenate(parts)[np.argsort(np.concatenate(groups))]

    def convert(self, calibration: list[str]) -> None:
        """Write the int8 models for both runtimes, unless they are there."""
        if (self.folder / "openvino.xml").exists():
            return
        import nncf
        import openvino
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        self.folder.mkdir(parents=True, exist_ok=True)
        rows = [each.ids for each in self.tokenizer.encode_batch_fast(calibration)]
        example = tuple(map(torch.tensor, _padded([rows[0][:9], rows[1][:7]]).values()))
        free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
        program = torch.export.export(Stock(Bundle.load(self.model)), example, dynamic_shapes=(free, free))
        plain = self.folder / "float.onnx"
        torch.onnx.export(program, example, plain, external_data=False, verbose=False)
        optimize_model(str(plain), opt_level=0).save_model_to_file(str(plain))
        quantize_dynamic(plain, self.folder / "int8.onnx", extra_options={"DefaultTensorType": 1})
        plain.unlink()
        data = nncf.Dataset(rows, lambda row: tuple(_padded([row]).values()))
        small = nncf.quantize(openvino.convert_model(program), data, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(small, self.folder / "openvino.xml", compress_to_fp16=False)

    def _runtime(self, streams: int) -> Callable:
        if self.name == "OpenVINO int8":
            return _openvino(self.folder / "openvino.xml", streams)
        if self.name == "ONNX Runtime int8":
            return _onnx_runtime(self.folder / "int8.onnx", streams)
        stock = Stock(Bundle.load(self.model)).to(torch.float32 if "32" in self.name else torch.bfloat16)
        if self.name == "pipeline":
            return _pipeline(stock, self.tokenizer, self.most_tokens)
        return torch.inference_mode()(lambda batch: stock(*map(torch.tensor, batch.values())).float().numpy())


def _padded(rows: list[list[int]]) -> dict[str, np.ndarray]:
    mask = np.arange(max(map(len, rows))) < np.array([len(row) for row in rows])[:, None]
    ids = np.ones(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"ids": ids, "mask": mask.astype(np.int64)}


def _openvino(path: Path, streams: int) -> Run:
    from queue import SimpleQueue

    import openvino

    compiled = openvino.compile_model(path, "CPU", {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CORES})
    free = SimpleQueue()
    for _ in range(streams):
        free.put(compiled.create_infer_request())

    def run(batch: dict[str, np.ndarray]) -> np.ndarray:
        request = free.get()
        request.start_async(list(batch.values()))
        request.wait()
        logits = request.get_output_tensor().data.copy()
        free.put(request)
        return logits

    return run


def _onnx_runtime(path: Path, streams: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // streams
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda batch: session.run(None, batch)[0]


def _pipeline(stock: Stock, tokenizer: Tokenizer, most_tokens: int) -> Callable[[list[str]], np.ndarray]:
    """DistilBERT only: its stock head has the same shape as the bundle's."""
    stock.base.config.num_labels = stock.head.out.out_features
    model = transformers.DistilBertForSequenceClassification(stock.base.config)
    model.distilbert, model.pre_classifier, model.classifier = stock.base, stock.head.dense, stock.head.out
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", model_input_names=["input_ids", "attention_mask"]
    )
    pipeline = transformers.pipeline("text-classification", model.eval(), tokenizer=wrapped, top_k=None)

    def run(texts: list[str]) -> np.ndarray:
        answers = pipeline(texts, batch_size=len(texts), truncation=True, max_length=most_tokens)
        return np.array([[s["score"] for s in sorted(each, key=lambda s: s["label"])] for each in answers])

    return run
