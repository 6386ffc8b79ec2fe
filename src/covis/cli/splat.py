"""covis splat"""

from pathlib import Path
from typing import Literal

import tyro


def splat(
    scene: tyro.conf.Positional[tuple[Path, ...]],
    out: Path,
    views: int | None = None,
    recipe: Literal["fast", "comapgs", "corgs", "fsgs", "3dgs"] = "fast",
    host: Literal["corgs", "fsgs"] | None = None,
    without: tuple[str, ...] = (),
    steps: int | None = None,
    stereo: Literal["builtin", "mast3r"] = "builtin",
    stereo_weights: Path | None = None,
    depth_model: str | None = None,
    lpips: bool = False,
    size: int = 800,
    images: Path | None = None,
    cameras: Path | None = None,
    all_views: bool = False,
    weigh_consistency: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Turn 2 to 24 photos, or a video, into a 3D Gaussian splat. Repeat the command to resume an unfinished run.

    Args:
        scene: A folder of photos, a video, or image files. Cameras are recovered unless the folder has them: a COLMAP
            model (sparse/0), transforms.json, poses_bounds.npy or a RealEstate10K .txt.
        out: The folder for scene.ply and the other results.
        views: Apply the benchmark split: train on this many views, and evaluate on every eighth image.
        recipe: The training method. The published ones take thirty to sixty times as long as fast.
        host: The method that comapgs extends; corgs by default.
        without: Parts to switch off. Of fast: edge-fill (guessed content past the frames' edges), single-view,
            dropout, fading, smoothness, detail, exposure. Of comapgs: cleaning, multi-view, single-view, proximity,
            inside-weight, outside-weight.
        steps: How long to train. By default the recipe decides.
        stereo: What finds the dense matches.
        stereo_weights: A local MASt3R checkpoint: a file, or a folder laid out as on the hub.
        depth_model: A transformers depth model, by hub id or folder, for the regions that one view sees.
        lpips: Also measure LPIPS-VGG on the test views.
        size: Larger images are reduced to this long side.
        images: The folder of images, if it is not the scene's own.
        cameras: A camera file or COLMAP model, if it is not in the scene's folder.
        all_views: Train on every image, not on 24 key views.
        weigh_consistency: Ignore the pixels and frames that disagree with the other views, as in generated footage.
        seed: For the random choices of training.
        overwrite: Replace earlier results in the output folder.
        device: Where to train, such as cpu or cuda:1. By default a CUDA GPU if gsplat can use one.
        json: Print metrics.json, not a summary.
    """
    from covis.cli.terminal import terminal
    from covis.runtime.files import to_json
    from covis.workflows import splat as workflow

    with terminal():
        result = workflow.splat(
            scene,
            out,
            views=views,
            recipe=recipe,
            steps=steps,
            size=size,
            images=images,
            cameras=cameras,
            all_views=all_views,
            weigh_consistency=weigh_consistency,
            host=host,
            without=without,
            stereo=stereo,
            stereo_weights=stereo_weights,
            depth_model=depth_model,
            lpips=lpips,
            seed=seed,
            overwrite=overwrite,
            device=device,
        )
    metrics = result.metrics
    if json:
        print(to_json(metrics.to_dict()), end="")
        return
    print(f"{out / 'scene.ply'}: {metrics.gaussians:,} Gaussians, {metrics.steps} steps, {metrics.seconds:.0f} s")
    if metrics.test_views:
        third = "" if metrics.lpips is None else f", LPIPS {metrics.lpips:.3f}"
        print(f"{len(metrics.test_views)} test views: PSNR {metrics.psnr:.2f} dB, SSIM {metrics.ssim:.3f}{third}")
