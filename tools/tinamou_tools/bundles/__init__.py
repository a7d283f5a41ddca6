"""Making bundles from other makers' models."""
