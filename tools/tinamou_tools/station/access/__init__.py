"""Who may use the broker: its set-up, logins and certificates."""
