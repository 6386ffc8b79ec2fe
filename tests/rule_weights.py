"""Checkpoints in the published layouts, with weights that anyone can regenerate from their names."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from covis.networks.mast3r import Mast3r

GOLDEN = Path(__file__).parent / "golden"
GAINS = {
    "patch_embed.proj.": 0.04,
    "decoder_embed.": 0.04,
    "attn.proj.": 0.01,
    ".mlp.fc2.": 0.01,
    "attn.qkv.weight": 1.5,
    "act_postprocess.1.0.weight": 20,
    "act_postprocess.2.0.weight": 20,
    "dpt.head.4.": 0.2,
    "range_proj.0.weight": 3,
}


def golden(name):
    return np.load(GOLDEN / f"{name}.npz")


def manifest(name):
    return json.loads((GOLDEN / f"manifest-{name}.json").read_text())


def rule_tensor(key, shape):
    count = int(np.prod(shape))
    bits = np.random.PCG64(zlib.crc32(key.encode())).random_raw(count)
    values = torch.from_numpy((bits.view(np.uint32)[1::2] >> 8).view(np.int32)).float().div_(2**23).sub_(1)  # Top 24.
    gain = next((gain for part, gain in GAINS.items() if part in key), 1)
    if len(shape) >= 2:
        scale, offset = gain * np.sqrt(3 * shape[0] / count), 0
    else:
        scale, offset = (0.1 * gain, 0) if key.endswith("bias") else (0.25, 1)
    tensor = values.mul_(np.float32(scale)).add_(offset).reshape(shape)
    if key.endswith("dpt.head.4.bias"):
        tensor[2] += 1
    return tensor


def full_size_tensors():
    listed = manifest("mast3r")
    return {key: rule_tensor(key, shape) for key, shape in listed["keys"].items() if key not in listed["aliases"]}


def overlapping(tensors):
    """The change of the end-to-end case, which makes the two clouds overlap."""
    changed = dict(tensors)
    for head in (1, 2):
        name = f"downstream_head{head}.dpt.head.4."
        changed[name + "weight"] = tensors[name + "weight"] * torch.tensor([2.0, 2, 1, 1])[:, None, None, None]
        changed[name + "bias"] = torch.from_numpy(golden("end-to-end")[f"head{head}_bias"])
    return changed


def save_hub_folder(folder, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    return folder


def small_tensors(descriptors=True):
    with torch.device("meta"):
        shapes = Mast3r(64, 1, 64, 4, descriptors).state_dict()
    tensors = {key: rule_tensor(key, tensor.shape) for key, tensor in shapes.items()}
    return tensors | {
        key.replace("head1", "head2"): tensor.clone() for key, tensor in tensors.items() if "head1" in key
    }


def clip_tensors():
    listed = manifest("other-backbones")["clip"]
    factor = {key: next((f for part, f in listed["factors"].items() if part in key), 1) for key in listed["keys"]}
    return {key: (rule_tensor(key, shape) * factor[key]).half() for key, shape in listed["keys"].items()}


def save_featup(path, backbone="dino16"):
    listed = manifest("featup-dino16") if backbone == "dino16" else manifest("other-backbones")[f"featup-{backbone}"]
    keys = {key: shape for key, shape in listed["keys"].items() if not key.startswith("model.0.")}
    torch.save({"state_dict": {key: rule_tensor(key, shape) for key, shape in keys.items()}, "epoch": 1}, path)
    return path
