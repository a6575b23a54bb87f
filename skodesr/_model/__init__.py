"""What is known and what is sought: equations with named constants and holes, and the noise on their data."""
