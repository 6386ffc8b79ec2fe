import pytest
import torch
import torch.nn.functional as F

from covis.quality.psnr import psnr
from covis.quality.ssim import photometric_loss, ssim


def plain_ssim(a, b):
    bell = torch.exp(-((torch.arange(11.0, dtype=a.dtype) - 5) ** 2) / 4.5)
    window = torch.outer(bell, bell)[None, None] / bell.sum() ** 2
    ma, mb, aa, bb, ab = (F.conv2d(x[:, None], window, padding=5) for x in (a, b, a * a, b * b, a * b))
    numerator = (2 * ma * mb + 1e-4) * (2 * (ab - ma * mb) + 9e-4)
    return (numerator / ((ma**2 + mb**2 + 1e-4) * (aa - ma**2 + bb - mb**2 + 9e-4))).mean()


@pytest.mark.parametrize("shape", [(3, 40, 53), (1, 7, 5), (3, 1, 16), (2, 33, 64)])
def test_the_fused_loss_and_its_gradient_match_plain_pytorch(shape):
    generator = torch.manual_seed(0)
    reference = torch.rand(shape, generator=generator)
    image = (reference + 0.2 * torch.randn(shape, generator=generator)).requires_grad_()
    twin = image.detach().double().requires_grad_()
    loss = photometric_loss(image, reference)
    expected = 0.8 * (twin - reference).abs().mean() + 0.2 * (1 - plain_ssim(twin, reference.double()))
    (3 * loss).backward()
    (3 * expected).backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-6)
    assert (image.grad - twin.grad).abs().max() < 1e-4 * twin.grad.abs().max()
    assert ssim(reference, reference).item() == pytest.approx(1, abs=1e-5)


def test_psnr_takes_one_mean_over_all_channels():
    image = torch.zeros(3, 4, 4)
    image[0] = 0.03**0.5
    assert psnr(image, torch.zeros(3, 4, 4)).item() == pytest.approx(20, abs=1e-4)
