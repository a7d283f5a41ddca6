"""The station's database: its tables, and the rules by which windows are stored, dated and counted."""
