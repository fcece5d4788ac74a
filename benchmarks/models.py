"""The real models that the benchmarks use: `python -m benchmarks.models FOLDER [NAME...]`.

Three are downloaded as ONNX. The others are exported, which needs
`pip install torch==2.13.0 transformers==5.27.1 onnxscript`, and for two of the recent ones
`pip install onnxruntime-genai skl2onnx pandas`.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.recent_models import EXPORTERS, t5, t5_inputs

NAMES = ("minilm", "minilm_quantized", "distilgpt2", "vit", "resnet50", "mobilenetv2", "piper")
RECENT = tuple(EXPORTERS)
DECODERS = tuple(name for name in RECENT if name.startswith(("llama", "smollm")))
"""Those with a cache."""
T5 = {"t5_encoder": "encoder", "t5_decoder": "decoder"}
CONTEXT = 128
DEFAULT_FOLDER = Path.home() / ".cache" / "passlens" / "models"

PUBLISHED = {
    "minilm": "Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
    "minilm_quantized": "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx",
    "piper": "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
}


def fetch(name: str, folder: Path | str | None = None) -> Path:
    """The model's file in `folder`, which is made on first use."""
    path = Path(folder or DEFAULT_FOLDER) / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        if name in PUBLISHED:
            from passlens.runtime.formats.hub import HubFile

            shutil.copyfile(HubFile.parse(f"hf://{PUBLISHED[name]}").download(), draft)
        elif name in EXPORTERS:
            with tempfile.TemporaryDirectory() as scratch:  # The suffix picks the format.
                EXPORTERS[name](exported := Path(scratch) / path.name)
                shutil.move(exported, draft)
        elif name in T5:
            t5(draft, T5[name])
        else:
            _export(name, draft)
        draft.replace(path)
    return path


def example_inputs(name: str) -> dict[str, Any]:
    """One seeded example: 128 tokens, 100 phonemes or a 224-pixel image."""
    rng = np.random.default_rng(0)
    if name == "piper":  # With both noise scales at zero, it speaks the same way each time.
        return {
            "input": rng.integers(0, 130, (1, 100)),
            "input_lengths": np.array([100]),
            "scales": np.array([0, 1, 0], np.float32),
        }
    if name in ("vit", "resnet50", "mobilenetv2"):
        return {"pixel_values": rng.standard_normal((1, 3, 224, 224), np.float32)}
    ids = rng.integers(1000, 30000, (1, 128))
    segments = {} if name == "distilgpt2" else {"token_type_ids": np.zeros_like(ids)}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **segments}


def workloads(name: str, path: Path) -> dict[str, Mapping[str, Any]]:
    """What to time, by label. A decoder reads 128 tokens, and takes one step after 128."""
    if name in T5:
        return {name: t5_inputs(T5[name])}
    if name not in RECENT:
        return {name: example_inputs(name)}
    import passlens
    from passlens.runtime.inputs.generation import generate_inputs
    from passlens.runtime.timing.workload import WorkloadChoice, make_workload, run_once_on

    model = passlens.load(path)
    if name not in DECODERS:
        sizes = {
            "whisper_decoder": {"sequence": 16, "frames": 1500},
            "dinov2_small": {"height": 224, "width": 224},
        }
        return {name: generate_inputs(model, sizes.get(name))}
    choices = {f"{name}, {kind}": WorkloadChoice(kind, CONTEXT) for kind in ("prompt", "decode")}
    return {
        label: make_workload([model], {}, {}, choice, run_once_on()).feeds[0]
        for label, choice in choices.items()
    }


def _export(name: str, path: Path) -> None:
    """As users export: unoptimized, ViT by torch's new exporter and the rest by its old one."""
    import torch

    torch.manual_seed(0)
    network = _network(name)
    if name == "distilgpt2":
        ids = torch.randint(1000, (2, 8))
        padded = torch.arange(8) < torch.tensor([[8], [6]])  # A full mask might be traced away.
        example, axes = {"input_ids": ids, "attention_mask": padded.long()}, ["batch", "sequence"]
    else:
        example, axes = {"pixel_values": torch.randn(2, 3, 224, 224)}, ["batch"]

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network

        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(example, tensors, strict=True))).logits

    free = dict(enumerate(axes))
    if name == "vit":
        how = {"dynamic_shapes": ((free,),), "optimize": False, "external_data": False}
    else:
        dynamic_axes = dict.fromkeys([*example, "logits"], free)
        how = {"dynamic_axes": dynamic_axes, "opset_version": 17, "do_constant_folding": False}
    names = {"input_names": list(example), "output_names": ["logits"]}
    torch.onnx.export(
        Logits().eval(), (*example.values(),), path, dynamo=name == "vit", **names, **how
    )


def _network(name: str) -> Any:
    import torch
    import transformers

    if name == "distilgpt2":
        return transformers.AutoModelForCausalLM.from_pretrained(
            "distilbert/distilgpt2", use_cache=False
        )
    classifiers = transformers.AutoModelForImageClassification
    if name != "mobilenetv2":
        repos = {"vit": "google/vit-base-patch16-224", "resnet50": "microsoft/resnet-50"}
        return classifiers.from_pretrained(repos[name])

    # Untrained. Its normalizations are calibrated on noise, or the signal would fade to nothing.
    network = classifiers.from_config(transformers.MobileNetV2Config(num_labels=1000))
    torch.nn.init.normal_(network.classifier.bias, std=0.1)
    for norm in (m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
        torch.nn.init.normal_(norm.bias, 0.5, 0.3)
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], network)
    return network


if __name__ == "__main__":
    for model_name in sys.argv[2:] or (*NAMES, *RECENT, *T5):
        print(fetch(model_name, sys.argv[1] if len(sys.argv) > 1 else None))
