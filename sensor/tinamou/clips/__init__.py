"""Evidence clips: which segments are kept as sound, and the check for speech that guards them."""
