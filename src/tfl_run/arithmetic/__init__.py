"""Numeric building blocks: arrays in, arrays out, no models."""
