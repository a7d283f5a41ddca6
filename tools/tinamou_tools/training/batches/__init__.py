"""What the networks learn from: mixed scenes for the Mel networks, and bags of MFCCs for deep-mil."""
