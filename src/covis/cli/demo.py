"""covis demo"""

from pathlib import Path


def demo(out: Path = Path("covis-demo")) -> None:
    """Score a real photo pair and a tampered copy, and build a splat from the pair.

    Args:
        out: The folder for the pictures and the splat.
    """
    from covis.cli.terminal import terminal
    from covis.workflows import demo as workflow

    with terminal():
        result = workflow.demo(out)
    print(f"Real pair:     {result.real.counted_score:.4f} (lower is more consistent)")
    print(f"Tampered pair: {result.tampered.counted_score:.4f}")
    print(f"Splat:         {len(result.splat.gaussians):,} Gaussians in {out / 'scene.ply'}")
    print(f"Look at {out / 'error-map.png'} and {out / 'new-view.png'}")
