"""Hot loops: small C, each with a numpy twin that gives the same bits."""
