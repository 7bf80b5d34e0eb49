"""Ways of doing a piece of work: kio's, and its peers'."""
