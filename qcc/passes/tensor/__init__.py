"""Rewrites from `Op` to `Op`, which hold for any CPU."""
