"""Calls that another part of Isotach gives a meaning to, as `hooks` describes."""
