"""Keeps an earlier byzlab's runs, where today's would make the same."""
