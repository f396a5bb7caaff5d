"""What flows while systems and jobs run: experience in, and job events out."""
