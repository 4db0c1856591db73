"""Runs that name the user's code, each in a process of its own."""
