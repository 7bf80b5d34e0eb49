"""What a data node runs. The `kio` command and the RPCs are public; these modules are private."""
