"""What a loader must know of the frameworks that call it. None of them is imported here."""
