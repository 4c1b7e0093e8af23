"""Printing the loop IR as C."""
