fn scaled(v, scale) = v * scale
