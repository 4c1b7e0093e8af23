"""From the Schedule to the scalar loop nest. Nothing is decided here."""
