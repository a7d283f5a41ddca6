"""Backups of a station: one file with its database, its broker's set-up and its fleet CSV."""
