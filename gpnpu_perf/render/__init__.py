"""Rows and timelines for people: tables, plots, pages."""
