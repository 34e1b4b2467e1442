"""Putting the agent on nodes: bundles, installs, upgrades and removal."""
