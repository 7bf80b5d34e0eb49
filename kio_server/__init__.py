"""What a data node runs. Its public interface is the `kio` command and the RPCs; the modules are private."""
