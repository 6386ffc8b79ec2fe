"""The rasteriser's twin: plain PyTorch in float64, every Gaussian against every pixel."""

import numpy as np
import torch
from scipy.special import sph_harm_y


def harmonics(direction):
    x, y, z = direction.unbind(-1)
    xx, yy, zz = x * x, y * y, z * z
    return torch.stack(
        [
            0.28209479 + 0 * x,
            *(0.48860251 * term for term in (-y, z, -x)),
            1.09254843 * x * y,
            -1.09254843 * y * z,
            0.31539157 * (2 * zz - xx - yy),
            -1.09254843 * x * z,
            0.54627422 * (xx - yy),
            -0.59004359 * y * (3 * xx - yy),
            2.89061144 * x * y * z,
            -0.45704580 * y * (4 * zz - xx - yy),
            0.37317633 * z * (2 * zz - 3 * xx - 3 * yy),
            -0.45704580 * x * (4 * zz - xx - yy),
            1.44530572 * z * (xx - yy),
            -0.59004359 * x * (xx - 3 * yy),
        ],
        dim=-1,
    )


def scipy_harmonics(direction):
    polar, azimuth = np.arccos(direction[:, 2]), np.arctan2(direction[:, 1], direction[:, 0])
    columns = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, azimuth) * (np.sqrt(2) if order else 1)
            columns.append(value.imag if order < 0 else value.real)
    return np.stack(columns, axis=-1)


def rotation_matrices(quaternions):
    unit = torch.nn.functional.normalize(quaternions, dim=-1)
    eye = torch.eye(3, dtype=unit.dtype)
    skew = torch.linalg.cross(eye[None], unit[:, None, 1:])
    return eye + 2 * unit[:, 0, None, None] * skew + 2 * skew @ skew


def render_reference(gaussians, camera, near, sh_degree=3, blur=0.3, antialiased=False):
    """Colour, depth and alpha."""
    view, position = torch.tensor(camera.rotation), torch.tensor(camera.position)
    depths = (gaussians.means.detach() - position) @ view[2]
    order = [i for i in depths.argsort().tolist() if depths[i] > near]
    g = gaussians.map(lambda tensor: tensor[order])
    x, y, z = ((g.means - position) @ view.T).unbind(-1)
    w, h, fx, fy, cx, cy = camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy
    tx = (x / z).clamp(-(cx + 0.15 * w) / fx, (1.15 * w - cx) / fx)
    ty = (y / z).clamp(-(cy + 0.15 * h) / fy, (1.15 * h - cy) / fy)
    jacobian = torch.stack([fx / z, 0 * z, -fx * tx / z, 0 * z, fy / z, -fy * ty / z], -1).view(-1, 2, 3)
    root = jacobian @ view @ (rotation_matrices(g.quaternions) * g.log_scales.exp()[:, None])
    conics = torch.linalg.inv(root @ root.mT + blur * torch.eye(2, dtype=z.dtype))
    opacities = g.opacity_logits.sigmoid() * (((root @ root.mT).det() * conics.det()).sqrt() if antialiased else 1)
    centres = torch.stack([fx * x / z + cx, fy * y / z + cy], -1)
    sh = torch.cat([g.sh_dc[:, None], g.sh_rest], 1)[:, : (sh_degree + 1) ** 2]
    basis = harmonics(torch.nn.functional.normalize(g.means - position, dim=-1))[:, : sh.shape[1]]
    colours = (0.5 + (basis[..., None] * sh).sum(1)).clamp(min=0)

    pixels = torch.stack(torch.meshgrid(torch.arange(w), torch.arange(h), indexing="xy"), -1).double() + 0.5
    offsets = pixels - centres[:, None, None]
    alpha = opacities[:, None, None] * torch.exp(-0.5 * torch.einsum("nhwi,nij,nhwj->nhw", offsets, conics, offsets))
    alpha = alpha.clamp(max=0.999) * (alpha >= 1 / 255)
    after = (1 - alpha).cumprod(0)
    weights = alpha * after / (1 - alpha) * (after > 1e-4)
    return torch.einsum("nhw,nc->chw", weights, colours), torch.einsum("nhw,n->hw", weights, z), weights.sum(0)
