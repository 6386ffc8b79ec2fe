"""Names for the arrays that many packages pass round."""

import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

Plane = Float32[np.ndarray, "height width"]
Mask = Bool[np.ndarray, "height width"]
RgbImage = UInt8[np.ndarray, "height width 3"]
Points = Float[np.ndarray, "n 3"]
Vector = Float[np.ndarray, "3"]
