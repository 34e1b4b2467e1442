"""Sharing nodes with Slurm's tenants: allocations and drains."""
