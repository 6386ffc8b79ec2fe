import os
import socket
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from synthetic import save_scene
from test_generate import save_chunks

import covis
from covis.generation.architecture import ARCHITECTURES
from covis.generation.batches import Batches
from covis.generation.datasets import find_training_scenes
from covis.generation.model import MvLdm
from covis.generation.training import Schedule

SMALL = {"scratch": "small", "size": 16, "batch": 1, "autoencoder_steps": 2, "rate": 0.05}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for count in (5, 6):
        save_scene(folder / str(count), count=count, size=(48, 32))
    return folder


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(load_file(first), load_file(second), atol=tolerance, rtol=0)


def test_batches_follow_the_recipe(tmp_path):
    save_chunks(tmp_path / "train", {"short": 50, "long": 200})
    batches = Batches(find_training_scenes([tmp_path], None), replace(ARCHITECTURES["small"], size=16), 1, 0)
    kinds, gaps = Counter(), []
    for number in range(400):
        batch = batches.draw(number)
        frames, places = batch.pixels[0, :, 0, 0, 0].double(), batch.rays[0, :, 0, 0, 0].double()
        kinds[batch.contexts, len(frames)] += 1
        if batch.contexts:
            ends = frames[[0, 1 if batch.contexts == 2 else 4]]
            gaps.append(int(ends.diff().abs()))
            assert (frames.min(), frames.max()) == (ends.min(), ends.max())
            # Each image comes with its own camera, in units that put the ends one apart.
            torch.testing.assert_close(places - places[0], (frames - frames[0]) / gaps[-1], atol=1e-5, rtol=0)
            kinds["relative"] += bool((places[:2].abs() < 1e-9).any())
    assert 50 <= min(gaps) < 55 and 175 < max(gaps) <= 180
    shares = [kinds[kind] / 400 for kind in ((2, 5), (1, 5), (0, 3), (0, 4), "relative")]
    assert shares == pytest.approx([0.45, 0.45, 0.05, 0.05, 0.45], rel=0.15, abs=0.03)


def test_the_rate_warms_up_and_stays():
    schedule = Schedule(1000, 0, 2, 2e-5, decay=False)
    assert [schedule.rate_at(step, 1000) for step in (0, 200, 999)] == pytest.approx([1e-8, 2e-5, 2e-5])
    assert replace(schedule, decay=True).rate_at(750, 1000) == pytest.approx(1e-5)


def test_training_lowers_both_losses(scenes, tmp_path):
    options = SMALL | {"autoencoder_steps": 25, "accumulate": 1, "rate": 0.02}
    result = covis.train_generator(scenes, tmp_path, steps=50, **options)
    assert np.mean(result.autoencoder_losses[-5:]) < 0.7 * np.mean(result.autoencoder_losses[:5])
    assert np.mean(result.losses[-10:]) < 0.85 * np.mean(result.losses[:10])


@pytest.mark.parametrize(("stop", "precision"), [(1, "no"), (2, "no"), (3, "bf16")])
def test_a_run_resumes_exactly(stop, precision, scenes, tmp_path):
    """It is stopped in the autoencoder's steps, at their end, and in the denoiser's."""
    options = SMALL | {"steps": 2, "save_every": 1, "accumulate": 1, "precision": precision}
    done = []

    def interrupt(task, step, total):
        done.extend([step] * (task.startswith("Training") and step > 0))
        if len(done) == stop:
            raise KeyboardInterrupt

    with covis.report_progress(interrupt), pytest.raises(KeyboardInterrupt):
        covis.train_generator(scenes, tmp_path / "stopped", **options)
    resumed = covis.train_generator(scenes, tmp_path / "stopped", resume=True, **options)
    whole = covis.train_generator(scenes, tmp_path / "whole", **options)
    assert resumed.losses == whole.losses
    assert_same_weights(resumed.weights, whole.weights)
    with pytest.raises(covis.CovisError, match="--resume or --overwrite"):
        covis.train_generator(scenes, tmp_path / "whole", **options)
    with pytest.raises(covis.CovisError, match="seed: 0, now 1"):
        covis.train_generator(scenes, tmp_path / "whole", resume=True, seed=1, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_two_processes_are_killed_and_resume_to_what_one_process_reaches(scenes, tmp_path):
    def launch(steps):
        """As torchrun does, but with a store that listens on loopback alone."""
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": "2",
            "LOCAL_WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
        }
        options = SMALL | {"out": out, "steps": steps, "accumulate": 1, "save_every": 3, "device": "cpu"}
        command = [sys.executable, "-m", "covis", "train-generator", scenes, "--resume"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return store, [subprocess.Popen(command, env=shared | {"RANK": r, "LOCAL_RANK": r}) for r in "01"]

    def steps_saved():
        file = out / "checkpoint.pt"
        return len(torch.load(file)["progress"]["losses"]) if file.exists() else 0

    out = tmp_path / "two"
    _store, processes = launch(100_000)
    try:
        while steps_saved() < 3 and all(process.poll() is None for process in processes):
            time.sleep(0.2)
        for process in processes:
            process.kill()
            process.wait()
        steps = steps_saved()
        assert steps >= 3
        (out / ".covis-staging" / ".tmp").touch()  # As if the kill had come during a save.
        _store, processes = launch(steps)  # Two more, as the autoencoder's were counted.
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        one = covis.train_generator(scenes, tmp_path / "one", steps=steps, accumulate=2, device="cpu", **SMALL)
    finally:
        torch.set_num_threads(threads)
    assert_same_weights(out / "model.safetensors", one.weights)
    assert sorted(path.name for path in out.iterdir()) == [".covis.json", "checkpoint.pt", "model.safetensors"]


def test_training_starts_from_stable_diffusion_and_from_its_own_result(scenes, tmp_path):
    unet = diffusers.UNet2DConditionModel(
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        block_out_channels=[32, 32],
        attention_head_dim=[2, 4],
        layers_per_block=1,
        cross_attention_dim=16,
        use_linear_projection=True,
    )
    vae = diffusers.AutoencoderKL(block_out_channels=[32])
    unet.save_pretrained(tmp_path / "sd" / "unet")
    vae.save_pretrained(tmp_path / "sd" / "vae")
    options = {"steps": 1, "batch": 1, "accumulate": 1}
    first = covis.train_generator(scenes / "5", tmp_path / "first", start=tmp_path / "sd", size=8, **options)
    second = covis.train_generator(scenes, tmp_path / "second", start=tmp_path / "first", workers=1, **options)
    for result in (first, second):
        model = MvLdm.pretrained(result.weights)
        assert model.architecture.size == 8
        torch.testing.assert_close(model.autoencoder.vae.state_dict(), vae.state_dict(), atol=0, rtol=0)
        ours = {k: v for k, v in model.denoiser.unet.state_dict().items() if not k.startswith(("conv_in", "conv_out"))}
        torch.testing.assert_close(ours, {key: unet.state_dict()[key] for key in ours}, atol=1e-6, rtol=0)
        assert 0 < model.denoiser.cross_attn_blocks_mid[0].proj_out.weight.abs().max() < 1e-6


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--scratch small", "--autoencoder-steps"),
        ("--scratch small --autoencoder-steps 1 --gap 9 20", "more than 9 frames"),
        ("--scratch small --autoencoder-steps 1 --gap 9 20 --workers 1", "more than 9 frames"),
        ("--scratch small --start x", "does not go with --start"),
        ("--gap 5 3", "the gap"),
        ("--batch 0", "at least 1"),
        ("--device cpu --precision fp16", "needs a GPU"),
        ("--start .", "model.safetensors does not exist"),
    ],
)
def test_bad_input_gives_one_line(arguments, expected, scenes, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    status, out, error = run("train-generator", scenes, "--out", "out", *arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert expected in error
