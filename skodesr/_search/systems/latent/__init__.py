"""The search for systems with hidden states, doses, or constants that differ by run."""
