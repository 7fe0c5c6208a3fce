"""Writes the files that sentence-transformers keeps beside a model."""

import json

import torch
from safetensors.torch import save_file


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def dense(inputs, outputs, activation="activation.Tanh", bias=True):
    named = f"torch.nn.modules.{activation}"
    return {"in_features": inputs, "out_features": outputs, "bias": bias, "activation_function": named}


def with_modules(folder, pooling, modules, **text_settings):
    """Make a sentence encoder of the model in `folder`. Each of `modules` is a class's name, or a Dense's config."""
    kinds = ["Transformer", "Pooling", *(module if isinstance(module, str) else "Dense" for module in modules)]
    listed = [
        {"idx": k, "name": str(k), "path": f"{k}_{kind}" if k else "", "type": f"sentence_transformers.models.{kind}"}
        for k, kind in enumerate(kinds)
    ]
    write(folder / "modules.json", listed)
    write(folder / "1_Pooling/config.json", {"pooling_mode_cls_token": False, f"pooling_mode_{pooling}": True})
    if text_settings:
        write(folder / "sentence_bert_config.json", text_settings)
    generator = torch.Generator().manual_seed(0)
    for k, module in enumerate(modules, start=2):
        if isinstance(module, dict):
            write(folder / f"{k}_Dense/config.json", module)
            shape = module["out_features"], module["in_features"]
            weights = {"linear.weight": 0.3 * torch.randn(shape, generator=generator)}
            if module["bias"]:
                weights["linear.bias"] = torch.randn(shape[0], generator=generator)
            save_file(weights, folder / f"{k}_Dense/model.safetensors")
    return folder
