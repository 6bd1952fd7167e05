"""What a team's messages say, and what they do."""
