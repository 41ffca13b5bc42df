"""Declares, builds, checks, follows and drops collections."""
