"""Concept modelling."""
