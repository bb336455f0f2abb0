"""Errors and safe writes, shared by every layer."""
