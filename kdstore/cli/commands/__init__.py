"""The verbs. No module here imports another, so a run loads only its own."""
