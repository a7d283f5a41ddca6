"""Live sound: the microphone, segments and the schedule."""
