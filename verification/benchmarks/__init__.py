"""Measurements of speed, memory and optima, beside other libraries."""
