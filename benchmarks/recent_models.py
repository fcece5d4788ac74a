"""Exporting the recent models, by torch's default exporter, onnxruntime-genai and skl2onnx."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def export(path, net, forward, feeds, axes, outputs, **options):
    """Export forward(*feeds). `axes` has {axis: name} for each input."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *args):
            return forward(*args)

    shapes = tuple(dict.fromkeys(free, torch.export.Dim.DYNAMIC) for free in axes)
    options |= {"input_names": list(feeds), "output_names": outputs, "verbose": False}
    with torch.no_grad():
        program = torch.onnx.export(
            Wrapper().eval(), tuple(feeds.values()), dynamic_shapes=(shapes,), **options
        )
    inputs = zip(program.model.graph.inputs, axes, strict=True)
    program.rename_axes({v.shape[at].value: dim for v, free in inputs for at, dim in free.items()})
    program.save(path, external_data=False)


def causal_lm(path, net, **options):
    """A decoder with a cache, traced on three new tokens after five."""
    import torch
    from transformers import DynamicCache

    def forward(input_ids, attention_mask, position_ids, *past):
        cache = DynamicCache(config=net.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = net(input_ids, attention_mask, position_ids, cache, use_cache=True)
        return out.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    ids = torch.randint(512, (2, 8))
    feeds = {
        "input_ids": ids[:, 5:].clone(),
        "attention_mask": torch.ones_like(ids),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
    }
    with torch.no_grad():
        for at, layer in enumerate(net(ids[:, :5], use_cache=True).past_key_values.layers):
            feeds |= {f"past.{at}.key": layer.keys, f"past.{at}.value": layer.values}
    past, new = list(feeds)[3:], {0: "batch", 1: "sequence"}
    axes = [new, {0: "batch", 1: "total"}, new] + [{0: "batch", 2: "past"}] * len(past)
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    export(path, net, forward, feeds, axes, outputs, **options)


def llama_tiny(path, dtype="float32", **options):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    causal_lm(path, LlamaForCausalLM(config).eval().to(getattr(torch, dtype)), **options)


def smollm2(path):
    from transformers import AutoModelForCausalLM

    causal_lm(path, AutoModelForCausalLM.from_pretrained(SMOLLM, dtype="float32").eval())


def smollm2_genai_int4(path):
    import onnx
    from huggingface_hub import snapshot_download

    source = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source]
        command += ["-o", folder, "-c", folder, "-p", "int4", "-e", "cpu"]
        command += ["--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
        path.write_bytes(onnx.load(Path(folder) / "model.onnx").SerializeToString())


def whisper_encoder(path):
    import torch

    encoder = _whisper().model.encoder
    feeds = {"input_features": torch.randn(2, 80, 3000)}
    export(path, encoder, lambda x: encoder(x)[0], feeds, [{0: "batch"}], ["hidden"])


def whisper_decoder(path):
    import torch

    net = _whisper()

    def forward(ids, hidden):
        states = net.model.decoder(ids, encoder_hidden_states=hidden, use_cache=False)
        return net.proj_out(states[0])

    feeds = {"input_ids": torch.randint(512, (2, 4)), "hidden": torch.randn(2, 20, 384)}
    axes = [{0: "batch", 1: "sequence"}, {0: "batch", 1: "frames"}]
    export(path, net, forward, feeds, axes, ["logits"])


def _whisper():
    from transformers import WhisperForConditionalGeneration

    return WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()


def t5(path, part):
    """T5-small's encoder, or its decoder without a cache, by torch's older exporter."""
    import torch
    from transformers import T5ForConditionalGeneration

    net = T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", attn_implementation="eager"
    )
    feeds = {name: torch.from_numpy(value) for name, value in t5_inputs(part).items()}

    class Part(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stack, self.head = getattr(net, part), net.lm_head

        def forward(self, *tensors):
            hidden = self.stack(**dict(zip(feeds, tensors, strict=True)), use_cache=False)[0]
            return hidden if part == "encoder" else self.head(hidden * net.model_dim**-0.5)

    axes = {n: {0: "batch", 1: "source" if n.startswith("encoder") else "sequence"} for n in feeds}
    names = {"input_names": list(feeds), "output_names": ["out"], "dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(
            Part().eval(), (*feeds.values(),), path, opset_version=17, dynamo=False, **names
        )


def t5_inputs(part):
    """A source of 128 tokens, and for the decoder 16 of its own."""
    rng = np.random.default_rng(0)
    ids, mask = rng.integers(2, 30000, (1, 128)), np.ones((1, 128), np.int64)
    if part == "encoder":
        return {"input_ids": ids, "attention_mask": mask}
    hidden = 0.2 * rng.standard_normal((1, 128, 512), np.float32)
    return {
        "input_ids": ids[:, :16],
        "encoder_attention_mask": mask,
        "encoder_hidden_states": hidden,
    }


def dinov2_small(path):
    import torch
    from transformers import AutoModel

    net = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    feeds = {"pixel_values": torch.randn(2, 3, 56, 70)}
    export(
        path, net, lambda x: net(x)[0], feeds, [{0: "batch", 2: "height", 3: "width"}], ["hidden"]
    )


def yolo_nms(path):
    """A YOLOv8-style detector with random weights: C2f, SPPF, upsampling, DFL and NMS."""
    import torch
    from torch import nn

    torch.manual_seed(0)

    def conv(a, b, k=3, stride=1):
        layer = nn.Conv2d(a, b, k, stride, k // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(b, momentum=1.0), nn.SiLU())

    net = nn.ModuleList(
        [
            nn.Sequential(conv(3, 16, 3, 2), conv(16, 32, 3, 2), conv(32, 64, 3, 2)),
            nn.Sequential(conv(32, 32), conv(32, 32)),
            conv(96, 64, 1),
            conv(64, 64, 3, 2),
            conv(256, 64, 1),
            nn.Sequential(conv(128, 64), nn.Conv2d(64, 72, 1)),
            nn.Sequential(conv(64, 64), nn.Conv2d(64, 72, 1)),
        ]
    )

    def detect(x):
        stem, bottleneck, merge, down, sppf, head3, head4 = net
        a, b = stem(x).chunk(2, 1)
        p3 = merge(torch.cat([a, b, b + bottleneck(b)], 1))
        pools = [down(p3)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        p4 = sppf(torch.cat(pools, 1))
        p3 = torch.cat([nn.functional.interpolate(p4, scale_factor=2.0), p3], 1)
        boxes, scores = [], []
        for y, stride in (head3(p3), 8), (head4(p4), 16):
            grid = torch.meshgrid(torch.arange(y.shape[2]), torch.arange(y.shape[3]), indexing="ij")
            centres = torch.stack(grid, -1).view(-1, 2) + 0.5
            box, score = y.flatten(2).split([64, 8], 1)
            sides = box.view(1, 4, 16, -1).permute(0, 3, 1, 2).softmax(-1) @ torch.arange(16.0)
            boxes.append(
                torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1) * stride
            )
            scores.append(score.sigmoid())
        return torch.cat(boxes, 1), torch.cat(scores, 2)

    def forward(x):
        boxes, scores = detect(x)
        limits = torch.tensor([20]), torch.tensor([0.45]), torch.tensor([0.6])
        keep = torch.onnx.ops.symbolic(
            "NonMaxSuppression",
            (boxes, scores, *limits),
            dtype=torch.int64,
            shape=(torch.nonzero(scores).shape[0], 3),
        )
        return boxes[0, keep[:, 2]], scores[0, keep[:, 1], keep[:, 2]], keep[:, 1]

    image = torch.rand(1, 3, 128, 160)
    with torch.no_grad():
        detect(image)  # Sets the BatchNorm statistics.
    export(path, net, forward, {"image": image}, [{}], ["boxes", "scores", "labels"])


def sklearn_pipeline(path):
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x, y = load_iris(return_X_y=True, as_frame=True)
    x = x.astype("float32").set_axis(list("abcd"), axis=1)
    x["site"] = np.array(["north", "south", "west"], object)[np.arange(150) // 7 % 3]
    x = x.astype({"site": object})
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list("abcd")),
        (OneHotEncoder(), ["site"]),
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(20, max_depth=4, random_state=0)).fit(
        x, y
    )
    path.write_bytes(to_onnx(pipeline, x[:1]).SerializeToString())


EXPORTERS = {
    "llama_tiny": llama_tiny,
    "llama_tiny_opset23": partial(llama_tiny, opset_version=23),
    "llama_tiny_fp16": partial(llama_tiny, dtype="float16"),
    "smollm2": smollm2,
    "smollm2_genai_int4": smollm2_genai_int4,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "dinov2_small": dinov2_small,
    "yolo_nms": yolo_nms,
    "sklearn_pipeline": sklearn_pipeline,
}
