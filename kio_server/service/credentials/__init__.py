"""The token file and the certificates, which are read again whenever they change."""
