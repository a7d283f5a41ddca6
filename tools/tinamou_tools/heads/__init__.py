"""Heads: a new last layer for a bundle that gives embeddings, fitted to labels without TensorFlow."""
