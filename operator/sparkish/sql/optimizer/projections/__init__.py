"""Rules that merge, regroup and narrow projections."""
