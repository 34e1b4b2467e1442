"""Reaching many hosts over SSH."""
