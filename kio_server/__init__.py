"""What a data node runs. Its public interface is the `kio` command and the RPCs; these modules are private."""
