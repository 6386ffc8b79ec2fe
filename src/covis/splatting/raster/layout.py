"""What the projection kernels hand to the blending kernels."""

# The columns of a projected Gaussian. CONIC is the inverse of its screen covariance: xx, xy, yy.
U, V, CONIC_XX, CONIC_XY, CONIC_YY, OPACITY, RED, GREEN, BLUE, DEPTH = range(10)
COLUMNS = 10

# gsplat's conventions.
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
SCREEN_BLUR = 0.3

# Tiles are wide because a Gaussian is drawn over its own box, eight pixels at a time, not over the whole tile.
TILE_WIDTH, TILE_HEIGHT = 128, 32
