"""Restart and history files. Nothing here is loaded until one is used."""
