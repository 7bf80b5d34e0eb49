"""Which utterances an epoch has, and how they form batches. Nothing here reads a signal or knows a rank."""
