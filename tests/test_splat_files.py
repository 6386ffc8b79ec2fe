import gzip
import json
import shutil
import struct
import tracemalloc
from dataclasses import replace

import gsply
import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import repack_fields
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from test_raster import random_scene

import covis
from covis.formats.splats.files import SPLAT_ENDINGS
from covis.formats.splats.ply_tables import read_tables, write_tables
from covis.geometry.gaussians import SH_DC
from covis.geometry.turning import turned
from covis.quality.psnr import psnr
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_GAUSSIANS


def scene(seed=0, count=600, bands=15):
    """Clear of the near plane, and with colours inside every format's range."""
    gaussians, camera = random_scene(seed, count, bands, size=-3.0)
    gaussians.means.add_(torch.tensor(2 * camera.rotation[2]))
    return replace(
        gaussians, sh_dc=gaussians.sh_dc.clamp(-1.7, 1.7), sh_rest=gaussians.sh_rest.clamp(-0.9, 0.9)
    ), camera


def assert_same(read, original, position=0.005, sh=0.017):
    """Up to their order and the compact formats' rounding."""
    assert len(read) == len(original)
    _, order = KDTree(torch.hstack([read.means, read.sh_dc])).query(torch.hstack([original.means, original.sh_dc]))
    read = read.map(lambda tensor: tensor[order])
    assert (read.means - original.means).norm(dim=1).max() <= position
    torch.testing.assert_close(read.log_scales, original.log_scales, atol=0.032, rtol=0)
    torch.testing.assert_close(read.opacity_logits.sigmoid(), original.opacity_logits.sigmoid(), atol=0.004, rtol=0)
    torch.testing.assert_close(read.sh_dc, original.sh_dc, atol=0.014, rtol=0)
    assert torch.cosine_similarity(read.quaternions, original.quaternions).abs().min() > 0.9998
    if sh:
        torch.testing.assert_close(read.sh_rest, original.sh_rest, atol=sh, rtol=0)


def agreement(first, second, camera, other_camera=None):
    return psnr(covis.render(first, camera).colour, covis.render(second, other_camera or camera).colour)


def from_gsply(data):
    rest = data.shN if data.shN is not None else np.zeros((len(data.means), 0, 3))
    return covis.Gaussians.from_arrays(data.means, data.scales, data.quats, data.opacities, data.sh0, rest)


@pytest.mark.parametrize("ending", SPLAT_ENDINGS)
@pytest.mark.parametrize(("count", "bands"), [(1, 0), (256, 3), (257, 8), (600, 15)])
def test_each_format_round_trips(tmp_path, caplog, ending, count, bands):
    gaussians, _ = scene(count, count, bands)
    path = tmp_path / f"é{ending.upper()}"
    covis.write_splat(path, gaussians)
    assert_same(covis.read_splat(path), gaussians, position=0.02, sh=0 if ending == ".splat" else 0.017)
    assert ("view-dependent" in caplog.text) == (ending == ".splat" and bands > 0)


@pytest.mark.parametrize("ending", SPLAT_ENDINGS)
@pytest.mark.parametrize("scale", [1e-4, 0.01, 100, 1e4])
def test_the_picture_survives_at_any_scale_and_with_a_far_stray(tmp_path, ending, scale):
    gaussians, camera = scene(bands=0 if ending == ".splat" else 15, count=3000)
    if ending != ".compressed.ply":
        gaussians.means[0] *= 1e6
    gaussians, camera = gaussians.scaled(scale), camera.placed(camera.rotation, scale * camera.position)
    covis.write_splat(tmp_path / f"a{ending}", gaussians)
    assert agreement(covis.read_splat(tmp_path / f"a{ending}"), gaussians, camera) > 30


def test_another_library_reads_what_we_write(tmp_path, monkeypatch):
    for module in (gsply.reader, gsply.spz):  # Its kernels take long to compile.
        for name, function in vars(module).copy().items():
            monkeypatch.setattr(module, name, getattr(function, "py_func", function))
    gaussians, camera = scene()
    for ending in (".ply", ".compressed.ply", ".spz"):
        covis.write_splat(tmp_path / f"a{ending}", gaussians)
    assert_same(from_gsply(gsply.plyread(tmp_path / "a.ply")), gaussians, position=0)
    assert_same(from_gsply(gsply.plyread(tmp_path / "a.compressed.ply")), gaussians, position=0.02)
    # SPZ's axes are half a turn about x from ours.
    camera_in_spz = replace(camera, world_to_camera=camera.world_to_camera @ np.diag([1, -1, -1, 1]))
    assert agreement(gaussians, from_gsply(gsply.read_spz(tmp_path / "a.spz")), camera, camera_in_spz) > 38


def test_a_compressed_ply_with_no_colour_bounds_has_colours_from_0_to_1(tmp_path):
    gaussians, _ = scene(count=50, bands=0)
    gaussians.sh_dc[:2] = torch.tensor([[-0.5], [0.5]]) / SH_DC
    covis.write_splat(tmp_path / "a.compressed.ply", gaussians)
    tables = dict(read_tables(tmp_path / "a.compressed.ply"))
    tables["chunk"] = repack_fields(tables["chunk"][list(tables["chunk"].dtype.names[:12])])
    write_tables(tmp_path / "b.ply", tables)
    assert_same(covis.read_splat(tmp_path / "b.ply"), gaussians, position=0.02)


def test_spz_version_4_reads_like_version_3(tmp_path):
    data = gsply.GSData.from_arrays(*scene()[0].arrays(), format="ply")
    for version in (3, 4):
        gsply.write_spz(tmp_path / f"{version}.spz", data, version=version)
    assert_same(covis.read_splat(tmp_path / "3.spz"), covis.read_splat(tmp_path / "4.spz"), position=0)
    whole = (tmp_path / "4.spz").read_bytes()
    for length in (10, 40, 200, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.spz").write_bytes(whole[:length])
        with pytest.raises(CovisError, match=r"cut\.spz"):
            covis.read_splat(tmp_path / "cut.spz")


def test_other_tools_files_open_and_agree(data):
    files = {path.name: covis.read_splat(path) for path in (data / "formats/splats").iterdir()}
    ply, splat, spz = (files[f"test-splat.3-points-from-train.{ending}"] for ending in ("ply", "splat", "spz"))
    assert_same(splat, ply, position=0, sh=0)
    assert_same(spz, ply, position=2e-4, sh=0.07)
    assert_same(files["minimal-raw.spz"], files["minimal-v2.spz"], position=0)
    assert_same(files["minimal-v4.spz"], files["minimal-v3.spz"], position=0)
    assert (len(files["pc_short.ply"]), len(files["gaussian_splatting_airplane.splat"])) == (100, 26108)


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian", "binary_little_endian"])
def test_a_ply_as_other_tools_save_it_reads_the_same(tmp_path, encoding):
    """With CRLF, a comment, reordered properties of other types, an extra one, and an empty face element."""
    gaussians, _ = scene(count=20)
    covis.write_ply(tmp_path / "a.ply", gaussians)
    header, _, body = (tmp_path / "a.ply").read_bytes().partition(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property")][::-1]
    order = ">" if "big" in encoding else "<"
    rows = np.zeros(20, [("red", "u1"), *((name, f"{order}f8") for name in names)])
    for name, column in zip(names, np.frombuffer(body, "<f4").reshape(20, -1).T[::-1], strict=True):
        rows[name] = column
    lines = ["ply", f"format {encoding} 1.0", "comment café", "element vertex 20", "property uint8 red"]
    lines += [*(f"property double {name}" for name in names), "element face 0", "property list uchar int vertex_index"]
    text = "".join(" ".join(map(str, row)) + "\r\n" for row in rows.tolist()).encode()
    header = "\r\n".join([*lines, "end_header", ""]).encode()
    (tmp_path / "b.ply").write_bytes(header + (text if encoding == "ascii" else rows.tobytes()))
    assert_same(covis.read_splat(tmp_path / "b.ply"), gaussians, position=0, sh=1e-9)


@pytest.mark.parametrize("ending", SPLAT_ENDINGS)
def test_truncated_files_are_named(tmp_path, ending):
    path = tmp_path / f"cut{ending}"
    covis.write_splat(path, scene(count=40)[0])
    whole = path.read_bytes()
    for length in [0, 1, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=100)]:
        if ending != ".splat" or length % 32 or not length:  # With no header, fewer whole rows are a valid file.
            path.write_bytes(whole[:length])
            with pytest.raises(CovisError, match=path.name):
                covis.read_splat(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", SPLAT_ENDINGS)
def test_corrupted_files_are_named_or_can_be_drawn(tmp_path, ending):
    gaussians, camera = scene(count=40)
    path, rng, refused = tmp_path / f"bad{ending}", np.random.default_rng(1), 0
    covis.write_splat(path, gaussians)
    whole = np.fromfile(path, np.uint8)
    for _ in range(150):
        damaged, start = whole.copy(), rng.integers(len(whole))
        span = damaged[start : start + rng.choice([1, 4, 64, len(whole)])]
        span[:] = rng.integers(256, size=len(span))
        damaged.tofile(path)
        try:
            assert covis.render(covis.read_splat(path), camera).colour.isfinite().all()
        except CovisError as error:
            assert path.name in str(error) and "\n" not in str(error)
            refused += 1
    assert refused > (140 if ending == ".spz" else 40)


@pytest.mark.parametrize("ending", [".ply", ".compressed.ply", ".spz"])
@pytest.mark.parametrize(("claim", "message"), [(MAX_GAUSSIANS, "cut short"), (2**32 - 1, "over the limit")])
def test_a_header_that_claims_more_than_the_file_holds_is_refused(tmp_path, ending, claim, message):
    path = tmp_path / f"liar{ending}"
    covis.write_splat(path, scene(count=40)[0])
    if ending == ".spz":
        plain = gzip.decompress(path.read_bytes())
        path.write_bytes(gzip.compress(plain[:8] + struct.pack("<I", claim) + plain[12:]))
    else:
        path.write_bytes(path.read_bytes().replace(b"vertex 40", b"vertex %d" % claim))
    tracemalloc.start()
    with pytest.raises(CovisError, match=f"{path.name}.*{message}"):
        covis.read_splat(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_too_many_gaussians_and_other_kinds_of_file_are_refused(tmp_path):
    with (tmp_path / "huge.splat").open("wb") as file:
        file.truncate(32 * (MAX_GAUSSIANS + 1))
    (tmp_path / "zeros.splat").write_bytes(bytes(3200))
    header = "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\n"
    (tmp_path / "cloud.ply").write_text(header + "end_header\n0 0 0\n")
    (tmp_path / "mesh.ply").write_text(header + "element face 1\nproperty list uchar int v\nend_header\n0 0 0\n1 0\n")
    cases = {"huge.splat": "over the limit", "cloud.ply": "scale_0", "mesh.ply": "mesh, not", "a.obj": "must end in"}
    for name, message in {**cases, "zeros.splat": "damaged"}.items():
        with pytest.raises(CovisError, match=f"{name}.*{message}"):
            covis.read_splat(tmp_path / name)


def test_a_few_broken_gaussians_are_left_out_and_infinite_opacity_is_kept(tmp_path, caplog):
    gaussians, _ = scene()
    gaussians.means[0, 1], gaussians.opacity_logits[1], gaussians.log_scales[2, 0] = np.nan, np.inf, -np.inf
    covis.write_ply(tmp_path / "a.ply", gaussians)
    read = covis.read_splat(tmp_path / "a.ply")
    assert torch.equal(read.means, gaussians.means[1:])
    assert all(tensor.isfinite().all() for tensor in read.tensors().values())
    assert "a.ply: left out 1 " in caplog.text


@pytest.mark.parametrize("bands", [0, 3, 15])
def test_a_turned_splat_looks_the_same_from_the_turned_camera(bands):
    gaussians, camera = scene(bands=bands)
    rotation, origin = Rotation.random(rng=bands).as_matrix(), np.array([1.0, 2, 3])
    moved = camera.placed(camera.rotation @ rotation.T, rotation @ (camera.position - origin))
    assert agreement(gaussians, turned(gaussians, rotation, origin), camera, moved) > 70


def test_2dgs_discs_read_as_thin_gaussians(tmp_path):
    gaussians, camera = scene(count=200)
    gaussians.log_scales[:, 2] = -30
    covis.write_ply(tmp_path / "a.ply", gaussians)
    rows = read_tables(tmp_path / "a.ply")["vertex"]
    write_tables(tmp_path / "b.ply", {"vertex": repack_fields(rows[[n for n in rows.dtype.names if n != "scale_2"]])})
    assert agreement(covis.read_splat(tmp_path / "b.ply"), gaussians, camera) > 55


@pytest.mark.parametrize("scale", [1, 1e-5])
def test_spz_in_a_plys_axes_reads_back_unasked_and_is_turned_only_on_request(tmp_path, scale):
    gaussians = scene()[0].scaled(scale)
    covis.write_splat(tmp_path / "a.spz", gaussians, spz_axes="rdf")
    assert (covis.read_splat(tmp_path / "a.spz").means - gaussians.means).abs().max() < 0.005 * scale
    (tmp_path / "foreign.spz").write_bytes(gzip.compress(gzip.decompress((tmp_path / "a.spz").read_bytes())))
    for axes, signs in (("rdf", [1, 1, 1]), ("rub", [1, -1, -1])):
        means = covis.read_splat(tmp_path / "foreign.spz", spz_axes=axes).means
        assert torch.cosine_similarity(means, gaussians.means * torch.tensor(signs)).min() > 0.999


def test_a_sog_with_a_shared_palette_keeps_its_picture_and_reads_unbundled(tmp_path):
    gaussians, camera = scene(count=20_000, bands=3)
    gaussians.sh_rest[..., 1:] = gaussians.sh_rest[..., :1]  # As in real scenes, brightness varies more than hue.
    covis.write_splat(tmp_path / "a.sog", gaussians)
    shutil.unpack_archive(tmp_path / "a.sog", tmp_path, "zip")
    assert json.loads((tmp_path / "meta.json").read_text())["shN"]["count"] <= 5000
    assert agreement(covis.read_splat(tmp_path / "meta.json"), gaussians, camera) > 36


def edit_glb(path, edit, extra=b""):
    whole = path.read_bytes()
    end = 20 + int.from_bytes(whole[12:16], "little")
    document, binary = json.loads(whole[20:end]), whole[end + 8 :]
    edit(document, len(binary))
    text, binary = json.dumps(document).encode(), binary + extra
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)


def test_gltf_nodes_move_turn_and_stretch_a_splat_and_integers_are_normalised(tmp_path):
    gaussians, camera = scene()
    turn, half, path = Rotation.random(rng=1), np.diag([-1, -1, 1]), tmp_path / "a.glb"
    padded = np.pad((255 * gaussians.opacity_logits.sigmoid()).round().byte()[:, None], [(0, 0), (0, 3)])

    def nest(document, length):
        shift = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 2, 3, 1]
        inner = {"mesh": 0, "rotation": turn.as_quat().tolist(), "scale": [2, 2, 2]}
        document["nodes"] = [{"children": [1], "matrix": shift}, inner]
        document["bufferViews"][4] |= {"byteOffset": length, "byteStride": 4}
        document["accessors"][4] |= {"componentType": 5121, "normalized": True}

    covis.write_splat(path, gaussians)
    edit_glb(path, nest, padded.tobytes())
    rotation = half @ turn.as_matrix() @ half
    moved = camera.placed(camera.rotation @ rotation.T, 2 * rotation @ camera.position + [-1, -2, 3])
    assert agreement(gaussians, covis.read_splat(path), camera, moved) > 55

    def covariances(g):
        axes = Rotation.from_quat(g.quaternions, scalar_first=True).as_matrix() * g.log_scales.exp().numpy()[:, None]
        return axes @ axes.mT

    covis.write_splat(path, gaussians)
    edit_glb(path, lambda document, _: document["nodes"][0].update(scale=[1, 2, 3]))
    gains = np.diag([1, 2, 3])
    assert np.allclose(covariances(covis.read_splat(path)), gains @ covariances(gaussians) @ gains, atol=1e-5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["nodes"][0].update(children=[0]), "tree"),
        (lambda d: d["nodes"][0].update(scale=[1, 1, -1]), "mirrors"),
        (lambda d: d["buffers"][0].update(uri="other.bin"), "another file"),
        (lambda d: d.update(extensionsRequired=["EXT_meshopt_compression"]), "meshopt"),
        (lambda d: d["meshes"][0]["primitives"][0].pop("extensions"), "holds no KHR"),
        (lambda d: [each.update(count=MAX_GAUSSIANS) for each in d["accessors"]], "cut short"),
        (lambda d: [each.update(count=2**40) for each in d["accessors"]], "over the limit"),
    ],
)
def test_a_gltf_that_cannot_be_read_says_why(tmp_path, edit, message):
    covis.write_splat(tmp_path / "a.glb", scene(count=10)[0])
    edit_glb(tmp_path / "a.glb", lambda document, _: edit(document))
    with pytest.raises(CovisError, match=message):
        covis.read_splat(tmp_path / "a.glb")
