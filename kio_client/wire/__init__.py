"""gRPC: the generated messages, batches as bytes, channels, retry and resume. Private to kio."""

import os

# grpc reads this once, when it is imported. Without it a forked DataLoader worker hangs or crashes.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "1")
# With fork support on, grpc logs at every fork.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
