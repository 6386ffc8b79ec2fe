"""Choosing a device, and the CUDA paths as far as they can be checked without a GPU. test_cuda.py needs one."""

import inspect
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import gsplat
import pytest
import torch
from gsplat.cuda import _torch_impl as plain
from test_cuda import assert_draws_as_the_cpu_does

from covis.quality.ssim import compare_in_torch, photometric_loss
from covis.runtime import batching, device
from covis.runtime.errors import CovisError, machine_failure
from covis.splatting.raster import cuda, gsplat_build
from covis.splatting.raster.gsplat_build import _find_toolkit


def project(means, quats, scales, viewmats, Ks, width, height, eps2d, near_plane, far_plane, opacities, **rest):
    covariances = plain._quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
    radii, *found = plain._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, eps2d, near_plane, far_plane, calc_compensations=True
    )
    radii = radii * (opacities >= 1 / 255)[:, None]  # As the CUDA kernel does, which leaves these uninitialised.
    hidden = (radii <= 0).any(-1)
    return radii, *(x.masked_fill(hidden.reshape(*hidden.shape, *[1] * (x.ndim - 2)), torch.nan) for x in found)


def rasterise(means2d, conics, colors, opacities, image_width, image_height, tile_size, isect_offsets, flatten_ids):
    """gsplat has no blending in plain PyTorch. This shares no code with covis, and follows the lists of the tiles."""
    y, x = torch.meshgrid(torch.arange(image_height), torch.arange(image_width), indexing="ij")
    tile = y // tile_size * isect_offsets.shape[2] + x // tile_size
    bounds = torch.cat([isect_offsets.flatten(), torch.tensor([len(flatten_ids)])])
    entry = bounds[tile, None] + torch.arange(bounds.diff().max())
    listed = flatten_ids[entry.clamp(max=len(flatten_ids) - 1)].long()
    dx, dy = (torch.stack([x, y], -1)[:, :, None] + 0.5 - means2d[0, listed]).unbind(-1)
    xx, xy, yy = conics[0, listed].unbind(-1)
    alphas = (opacities[0, listed] * torch.exp(-(xx * dx**2 + yy * dy**2) / 2 - xy * dx * dy)).clamp(max=0.999)
    alphas = alphas * ((entry < bounds[tile + 1, None]) & (alphas >= 1 / 255))
    left = (1 - alphas).cumprod(-1)
    weights = (alphas * left / (1 - alphas) * (left > 1e-4))[..., None]
    return (weights * colors[0, listed]).sum(2)[None], weights.sum(2)[None]


@pytest.mark.parametrize("degree", [0, 3])
def test_the_calls_to_gsplat_fit_its_signatures_and_its_pytorch_version(monkeypatch, degree):
    stand_ins = {
        "fully_fused_projection": project,
        "spherical_harmonics": lambda masks, **rest: plain._spherical_harmonics(**rest),
        "isect_tiles": plain._isect_tiles,
        "isect_offset_encode": lambda n_images, **rest: plain._isect_offset_encode(I=n_images, **rest),
        "rasterize_to_pixels": rasterise,
    }
    for name, stand_in in stand_ins.items():
        bind = inspect.signature(getattr(gsplat, name)).bind
        monkeypatch.setattr(gsplat, name, lambda *a, bind=bind, call=stand_in, **k: call(**bind(*a, **k).arguments))
    assert_draws_as_the_cpu_does("cpu", degree)


@pytest.mark.parametrize("share", [0.2, 1.0])
def test_the_gpus_loss_is_the_kernels(share):
    image, reference = torch.rand(2, 3, 40, 53, generator=torch.manual_seed(0))
    value, gradient = compare_in_torch(image, reference, share)
    wanted = photometric_loss(image.requires_grad_(), reference, share)
    wanted.backward()
    assert value.item() == pytest.approx(wanted.item(), abs=1e-6)
    assert (gradient - image.grad).abs().max() < 1e-4 * image.grad.abs().max()


@pytest.fixture
def warnings(caplog):
    """With nothing remembered about the GPU, before or after."""
    caches = device.warn_once, cuda.obstacle
    for cache in caches:
        cache.cache_clear()
    with caplog.at_level(logging.WARNING, "covis"):
        yield caplog
    for cache in caches:
        cache.cache_clear()


def test_a_card_with_no_kernels_is_passed_over_aloud_unless_it_was_asked_for(monkeypatch, warnings):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for it.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert [device.choose_device().type for _ in range(2)] == ["cpu", "cpu"]
    assert warnings.text.count("no kernel image") == 1
    with pytest.raises(CovisError, match=r"cannot use the device cuda: .*no kernel image .* device$"):
        device.choose_device("cuda")


def test_a_gpu_with_no_toolkit_is_passed_over_aloud_unless_it_was_asked_for(monkeypatch, warnings, capsys):
    monkeypatch.setattr(cuda, "choose_device", lambda name: torch.device("cuda"))
    backend = type("Backend", (), {"_C": None})
    monkeypatch.setattr(gsplat_build, "import_module", lambda name: print("gsplat speaks") or backend)
    monkeypatch.setattr(gsplat_build.shutil, "which", lambda name, path=None: sys.executable)
    assert cuda.splatting_device().type == "cpu"
    assert "no CUDA toolkit" in warnings.text
    assert not capsys.readouterr().out
    with pytest.raises(CovisError, match="cannot splat on cuda: gsplat found no CUDA toolkit"):
        cuda.splatting_device("cuda")


_BUILD_THRICE = """
import os, pathlib, sys
from covis.runtime.errors import CovisError
from covis.splatting.raster.gsplat_build import load_gsplat
import torch.utils.cpp_extension as extensions
extensions.CUDA_HOME = os.environ["CUDA_HOME"]  # A torch without CUDA ignores the variable.
for jobs in "112":
    os.environ["MAX_JOBS"] = jobs
    extensions.JIT_EXTENSION_VERSIONER.entries.clear()  # As in a new process.
    try:
        load_gsplat()
    except CovisError as error:
        print(pathlib.Path(sys.argv[1]).stat().st_size, os.environ["PATH"], error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in compilers are shell scripts")
def test_a_failed_build_gives_the_compilers_reason_and_is_tried_again_only_after_a_change(tmp_path):
    """The real gsplat, torch and ninja, with ninja off the PATH, and compilers that fail at once."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("nvcc", "c++"):
        (programs / name).write_text(
            '#!/bin/sh\ncase "$*" in *" -c "*) ;; *) echo "gcc version 12.2.0"; exit;; esac\n'
            f"echo >> {tmp_path}/calls; echo 'host_config.h:143:2: error: unsupported GNU version'; exit 1\n"
        )
        (programs / name).chmod(0o755)
    settings = {"PATH": programs, "CXX": "c++", "CUDA_HOME": tmp_path, "TORCH_EXTENSIONS_DIR": tmp_path / "builds"}
    environment = os.environ | {name: str(value) for name, value in settings.items()} | {"TORCH_CUDA_ARCH_LIST": "9.0"}
    printed = subprocess.check_output([sys.executable, "-c", _BUILD_THRICE, tmp_path / "calls"], env=environment)
    calls, paths, messages = zip(*(line.split(" ", 2) for line in printed.decode().splitlines()), strict=True)
    assert 0 < int(calls[0]) == int(calls[1]) < int(calls[2])
    assert set(paths) == {str(programs)}
    assert messages[0] == messages[1] and "did not compile: host_config.h:143:2: error: unsupported GNU" in messages[0]
    assert any(str(log) in messages[0] and "FAILED" in log.read_text() for log in tmp_path.glob("builds/*.log"))


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in compiler is a shell script")
def test_the_toolkit_is_found_behind_a_script(tmp_path):
    (tmp_path / "bin").mkdir()
    (nvcc := tmp_path / "bin" / "nvcc").write_text(f"#!/bin/sh\necho '#$ TOP={tmp_path}/cuda/bin/..' >&2\n")
    nvcc.chmod(0o755)
    _find_toolkit(extensions := SimpleNamespace(CUDA_HOME=str(tmp_path)))
    assert Path(extensions.CUDA_HOME) == tmp_path / "cuda"


def test_the_processors_own_lack_of_memory_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert machine_failure(caught.value).startswith("out of memory")
    assert machine_failure(RuntimeError("shapes cannot be multiplied")) is None


def test_the_gpu_tests_and_benchmark_need_no_large_wheels():
    """They are meant for a machine that has no network, to which packages must be carried."""
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['av', 'pycolmap', 'playwright'])); "
        "import test_cuda, gpu, covis; covis.splat, covis.score, covis.compare, covis.render_path, covis.generate"
    )
    tests = Path(__file__).parent
    paths = [str(tests), str(tests.parent / "benchmarks"), *sys.path]
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, check=True)


def test_only_the_calling_thread_uses_apples_gpu():
    def threads(name):
        workers = device.workers_for(torch.device(name))
        return set(device.threaded_map(lambda _: threading.get_ident(), range(4), workers))

    assert threads("mps") == {threading.get_ident()}
    assert threading.get_ident() not in threads("cuda")


def test_waiting_calls_become_one_batch_and_get_their_own_results(monkeypatch):
    def network(items):
        sizes.append(len(items))
        while len(sizes) == 1 and len(batching._waiting) + len(items) < 6:
            threading.Event().wait(0.001)
        return 2 * items

    monkeypatch.setattr(batching, "DEVICES", {"cpu"})
    sizes, items = [], [torch.full((2 + index % 2,), float(index)) for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda item: batching.batched(network, item), items))
    assert all(torch.equal(result, 2 * item) for result, item in zip(results, items, strict=True))
    assert sum(sizes) == 6 and len(sizes) <= 3
