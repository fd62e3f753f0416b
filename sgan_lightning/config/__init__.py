"""Merges YAML configs into an experiment, and validates it against the plugins' own signatures."""
