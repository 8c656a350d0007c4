"""This package holds backbones, heads, calibration and saved models."""
