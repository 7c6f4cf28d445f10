"""A bundle: the folder that training writes and the worker serves. docs/training.md gives the format."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from pydantic import BaseModel, Field, ValidationError
from safetensors.torch import load, load_file, save
from tokenizers import Tokenizer

from feedlabel.errors import ModelError, describe
from feedlabel.model.adapter import attach_adapters, merge_adapters, restored, shrunk
from feedlabel.model.base import BasePin, empty_base, sha256
from feedlabel.model.calibration import Calibration
from feedlabel.model.network import Network
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.recipe import Recipe
from feedlabel.model.stages import Stage
from feedlabel.model.summarisers import load_summariser

FORMAT = 1
STARTERS = Path(__file__).parent / "starters"

_MANIFEST, _CARD = "bundle.json", "card.json"
_CONFIG, _TOKENIZER, _WEIGHTS = "config.json", "tokenizer.json", "weights.safetensors"
_PARTS = "parts.safetensors"
_FILES = {_MANIFEST, _CARD, _CONFIG, _TOKENIZER, _WEIGHTS, _PARTS}

Parts = dict[str, dict[str, torch.Tensor]]  # the tensors beside the network's, by what they are for


class Manifest(BaseModel):
    format: int
    name: str
    labels: list[str] = Field(min_length=2)
    recipe: Recipe
    cls_id: int
    sep_id: int
    base: BasePin | None  # set when the weights are an adapter
    calibration: Calibration = Calibration()
    stages: list[Stage] = []
    sha256: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    """A loaded bundle. Its network is in float32, on the CPU, with any adapter merged."""

    name: str
    digest: str
    labels: list[str]
    preprocessor: Preprocessor
    network: Network
    parts: Parts = field(default_factory=dict)
    calibration: Calibration = field(default_factory=Calibration)
    stages: list[Stage] = field(default_factory=list)

    @classmethod
    def load(cls, model: str | Path, summarise_on: torch.device | None = None) -> Self:
        """Open a starter by name, or a folder. Raises ModelError."""
        folder = find_bundle(model)
        manifest, digest = _read_manifest(folder)
        recipe = manifest.recipe
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        base = manifest.base.load(config) if manifest.base else empty_base(config)
        if recipe.training.adapter_rank:
            attach_adapters(base, recipe.training.adapter_rank)
        network = Network(base, recipe, len(manifest.labels))
        weights = load_file(folder / _WEIGHTS)
        network.load_state_dict(network.state_dict() | restored(weights) if manifest.base else weights)
        merge_adapters(base)
        tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        summariser = load_summariser(recipe.summary, summarise_on or torch.device("cpu"))
        preprocessor = Preprocessor(recipe, tokenizer, manifest.cls_id, manifest.sep_id, summariser)
        return cls(
            name=manifest.name,
            digest=digest,
            labels=manifest.labels,
            preprocessor=preprocessor,
            network=network.eval().requires_grad_(False),
            parts=_read_parts(folder, manifest),
            calibration=manifest.calibration,
            stages=manifest.stages,
        )


def write_bundle(
    folder: Path, name: str, labels: list[str], preprocessor: Preprocessor, network: Network
) -> None:
    """Write everything but the card into an empty folder."""
    recipe = preprocessor.recipe
    pin = BasePin.of(recipe.base) if recipe.training.adapter_rank else None
    if pin:
        weights = shrunk({key: value for key, value in network.named_parameters() if value.requires_grad})
    else:
        weights = network.state_dict()
    (folder / _WEIGHTS).write_bytes(save({key: value.contiguous() for key, value in weights.items()}))
    preprocessor.tokenizer.save(str(folder / _TOKENIZER), pretty=False)
    network.base.config.to_json_file(folder / _CONFIG)
    manifest = Manifest(
        format=FORMAT,
        name=name,
        labels=labels,
        recipe=recipe,
        cls_id=preprocessor.cls_id,
        sep_id=preprocessor.sep_id,
        base=pin,
        sha256={file: sha256(folder / file) for file in (_CONFIG, _TOKENIZER, _WEIGHTS)},
    )
    _write_manifest(folder, manifest)


def amend_bundle(folder: Path, parts: Parts, **changes: Any) -> None:
    """Add or replace parts, and fields of the manifest, in a bundle that is still being staged."""
    manifest, _ = _read_manifest(folder)
    flat = {
        f"{name}/{key}": tensor.contiguous()
        for name, tensors in (_read_parts(folder, manifest) | parts).items()
        for key, tensor in tensors.items()
    }
    (folder / _PARTS).write_bytes(save(flat))
    changes["sha256"] = manifest.sha256 | {_PARTS: sha256(folder / _PARTS)}
    _write_manifest(folder, manifest.model_copy(update=changes))


def copy_bundle(source: Path, folder: Path) -> dict[str, Any]:
    """Returns its card, which is empty if it has none."""
    for name in _FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)
    return dict(json.loads((folder / _CARD).read_bytes())) if (folder / _CARD).exists() else {}


def model_name(folder: Path) -> str:
    manifest, digest = _read_manifest(folder)
    return f"{manifest.name}@{digest[:8]}"


def write_card(folder: Path, card: dict[str, Any]) -> None:
    _write_json(folder / _CARD, card)


class Staging:
    """A hidden folder that takes the place of `out` once all is written, so that no half bundle is seen.

    Entering refuses a bad `out` at once, which saves finding that out after an hour of training.
    """

    def __init__(self, out: Path) -> None:
        self.out = out.resolve()

    def __enter__(self) -> Path:
        self._check_replaceable()
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix=f".{self.out.name}.", dir=self.out.parent))
        (self.scratch / "new").mkdir()
        return self.scratch / "new"

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._check_replaceable()
            if self.out.exists():
                self.out.rename(self.scratch / "old")
            (self.scratch / "new").rename(self.out)
        shutil.rmtree(self.scratch)

    def _check_replaceable(self) -> None:
        held = {path.name for path in self.out.iterdir()} if self.out.is_dir() else set()
        if self.out.is_file() or (held and (_MANIFEST not in held or held - _FILES)):
            raise ModelError(f"{self.out} holds something other than a bundle. Choose another --out.")


def find_bundle(model: str | Path) -> Path:
    starters = {path.parent.name: path.parent for path in STARTERS.glob(f"*/{_MANIFEST}")}
    if isinstance(model, str) and model in starters:
        if (Path(model) / _MANIFEST).exists():
            raise ModelError(
                f"'{model}' is both a starter and a bundle in this folder. "
                f"Write ./{model} for yours, or run from another folder for the starter."
            )
        return starters[model]
    if not Path(model).is_dir():
        raise ModelError(
            f"No model '{model}': give a bundle's folder or one of {', '.join(sorted(starters))}."
        )
    return Path(model)


def _read_manifest(folder: Path) -> tuple[Manifest, str]:
    """The manifest and the bundle's digest, once every file has been checked."""

    def damaged(cause: str) -> ModelError:
        return ModelError(f"The bundle {folder} is damaged: {cause}. Copy or train it again.")

    try:
        fields = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except FileNotFoundError:
        raise ModelError(f"{folder} is not a bundle: it has no {_MANIFEST}.") from None
    except (ValueError, TypeError):
        raise damaged(f"{_MANIFEST} is not a JSON object") from None
    if isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise ModelError(f"The bundle {folder} has format {version}, which needs a newer feedlabel.")
    if (digest := fields.pop("digest", None)) != _digest(fields):
        raise damaged(f"{_MANIFEST} has changed since it was written")
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        raise ModelError(f"The bundle {folder} needs a newer feedlabel: {describe(error)}") from None
    for file in (_CONFIG, _TOKENIZER, _WEIGHTS, *({_PARTS} & manifest.sha256.keys())):
        if not (folder / file).is_file():
            raise damaged(f"{file} is missing")
        if sha256(folder / file) != manifest.sha256.get(file):
            raise damaged(f"{file} does not match its checksum")
    return manifest, digest


def _read_parts(folder: Path, manifest: Manifest) -> Parts:
    parts: Parts = {}
    for path, tensor in (load((folder / _PARTS).read_bytes()) if _PARTS in manifest.sha256 else {}).items():
        name, _, key = path.partition("/")
        parts.setdefault(name, {})[key] = tensor
    return parts


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    fields = manifest.model_dump(mode="json")
    _write_json(folder / _MANIFEST, fields | {"digest": _digest(fields)})


def _digest(fields: dict[str, Any]) -> str:
    """Covers all that decides a score: the recipe and labels, and through their checksums the other files."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _write_json(path: Path, fields: dict[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
