"""Arithmetic operators, and mathematical, bitwise and random functions."""
