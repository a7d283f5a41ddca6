"""Teaching: a small network learns to score sound as another bundle does."""
