"""Inputs in, results out."""
