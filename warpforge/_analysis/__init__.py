"""Answers drawn from the tables."""
