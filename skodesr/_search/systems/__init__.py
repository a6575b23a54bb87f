"""The search for an ODE system, in which shooting judges the forms."""
